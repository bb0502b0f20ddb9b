#!/usr/bin/env bash
# Measures what simulating the scenario `million` costs at three sizes, beside a live run of its smallest, and prints
# the medians as a Markdown table.
#
#   benches/simulator-scale.sh [ROUNDS]
#
# A round takes about 80 s and 2 GiB. Needs jq and a release build.
set -euo pipefail

rounds=${1:-3}
confstorm=${CONFSTORM:-$(dirname "$0")/../target/release/confstorm}
sizes=(10000 100000 1000000)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for ((round = 1; round <= rounds; round++)); do
  echo "round $round" >&2
  "$confstorm" run million --set "clients.apps.count=${sizes[0]}" --json 2>/dev/null |
    jq '.server.cpu_us_per_delivery + .generator.cpu_us_per_delivery' >>"$scratch/live"
  for size in "${sizes[@]}"; do
    # Its seconds, events, microseconds per delivery and KiB per client.
    "$confstorm" sim million --set "clients.apps.count=$size" 2>&1 >/dev/null |
      jq -R 'select(startswith("simulating took")) | gsub(","; "") | [scan("[0-9.]+") | tonumber]' >>"$scratch/$size"
  done
done

echo "Live, server and generator together: $(jq -sc 'map(round)' "$scratch/live") µs of CPU per delivery"
echo
echo "| Clients | Whole run, CPU seconds | Events | µs per delivery | Times less than live | By round | KiB per client |"
echo "|---|---|---|---|---|---|---|"
for size in "${sizes[@]}"; do
  jq -rs -L "$(dirname "$0")" --arg size "$size" --slurpfile live "$scratch/live" '
    include "figures";
    ratios($live; map(.[2])) as $ratios | transpose | map(median | short)
    | "| \($size) | \(.[0]) | \(.[1]) | \(.[2]) | \($ratios | median | round) | \($ratios | min | round) to \($ratios | max | round) | \(.[3]) |"' "$scratch/$size"
done
