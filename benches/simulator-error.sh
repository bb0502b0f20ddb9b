#!/usr/bin/env bash
# Compares the simulator's predictions with live runs that it was not fitted to, and prints a Markdown table.
#
#   benches/simulator-error.sh [ROUNDS]
#
# Each round calibrates anew, and then runs and predicts every case with a seed of its own, so that a machine whose
# speed drifts is compared with itself. A round takes about 4 minutes. Needs jq and a release build.
set -euo pipefail

rounds=${1:-3}
confstorm=${CONFSTORM:-$(dirname "$0")/../target/release/confstorm}

fanout() { echo "fanout --set clients.apps.count=$1 --set publishers.storm.rate=$2 --set warmup=1s --set duration=$3"; }
cases=("2,000 clients" "7,000 clients" "15,000 clients" storm kill)
scenarios=("$(fanout 2000 2 10s)" "$(fanout 7000 0.75 16s)" "$(fanout 15000 0.4 20s)" storm node-failure)
metrics=(push.latency_ms.p50 push.latency_ms.p99 server.cpu_ms merge.notifications merge.fetches)

scratch=${KEEP:-$(mktemp -d)}
[[ -n ${KEEP:-} ]] || trap 'rm -rf "$scratch"' EXIT

for ((round = 1; round <= rounds; round++)); do
  profile=$scratch/profile-$round.toml
  "$confstorm" calibrate --out "$profile" >/dev/null 2>&1
  for index in "${!cases[@]}"; do
    echo "round $round: ${cases[index]}" >&2
    read -ra scenario <<<"${scenarios[index]} --set thresholds={} --set seed=$round"
    "$confstorm" run "${scenario[@]}" --out "$scratch/$index/live/$round" >/dev/null 2>&1
    "$confstorm" sim "${scenario[@]}" --like-live --profile "$profile" --out "$scratch/$index/sim/$round" >/dev/null 2>&1
  done
done

echo "| Case | Metric | Measured | Predicted | Error | Error by round |"
echo "|---|---|---|---|---|---|"
for index in "${!cases[@]}"; do
  for metric in "${metrics[@]}"; do
    jq -rn -L "$(dirname "$0")" --arg case "${cases[index]}" --arg metric "$metric" \
      --slurpfile live <(cat "$scratch/$index"/live/*/result.json) \
      --slurpfile sim <(cat "$scratch/$index"/sim/*/result.json) '
      include "figures";
      def percent: (. - 1) * 100 | round | (if . > 0 then "+" else "" end) + "\(. + 0)%";
      ($live | values_at($metric)) as $a | ($sim | values_at($metric)) as $b | ratios($b; $a) as $ratios
      | "| \($case) | `\($metric)` | \($a | median | round) | \($b | median | round) | \(($b | median) / ($a | median) | percent) | \($ratios | min | percent) to \($ratios | max | percent) |"'
  done
done
