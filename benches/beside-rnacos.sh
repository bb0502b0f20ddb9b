#!/usr/bin/env bash
# Measures confstorm and r-nacos side by side, and prints the medians as a Markdown table.
#
#   benches/beside-rnacos.sh RNACOS_BINARY [ROUNDS [CASE...]]
#
# Each run has a fresh server on core 0 and the generator on core 1. The two servers take turns going
# first. Needs Linux, two cores, jq, curl and a release build.
set -euo pipefail

rnacos=${1:?usage: $0 RNACOS_BINARY [ROUNDS [CASE...]]}
rounds=${2:-3}
confstorm=${CONFSTORM:-$(dirname "$0")/../target/release/confstorm}
port=${PORT:-18848}

fanout_1000="fanout --set clients.apps.count=1000 --set publishers.storm.rate=2 --set warmup=2s --set duration=15s"
http_publish="reads --set readers={} --set configs={} --set configs.many.count=1000"
http_publish+=" --set publishers.web={configs='many',protocol='http',connections=64}"
declare -A scenarios=(
  [fanout-10000]="fanout"
  [fanout-1000]="$fanout_1000"
  [reads-5KB]="reads"
  [http-reads-5KB]="reads --set readers.boot.protocol=http"
  [http-publish]="$http_publish --set publishers.web.rate=2000"
  [http-publish-flood]="$http_publish --set publishers.web.burst={size=50000,every='1h'} --set duration=1ms --set warmup=0s --set drain=1m"
  [long-poll-1000]="$fanout_1000 --set clients.apps.sdk=java1"
)
declare -A metrics=(
  [fanout-10000]="server.cpu_us_per_delivery server.kib_per_client push.latency_ms.p50 push.latency_ms.p99 generator.cpu_us_per_delivery generator.kib_per_client"
  [fanout-1000]="server.cpu_us_per_delivery push.latency_ms.p50 push.latency_ms.p99 generator.cpu_us_per_delivery"
  [reads-5KB]="server.cpu_us_per_read read.latency_ms.p50 read.latency_ms.p99 generator.cpu_us_per_read"
  [http-reads-5KB]="server.cpu_us_per_read read.latency_ms.p50 read.latency_ms.p99"
  [http-publish]="server.cpu_ms publish.latency_ms.p50 publish.latency_ms.p99"
  [http-publish-flood]="server.cpu_ms publish.latency_ms.max"
  [long-poll-1000]="server.cpu_us_per_delivery server.kib_per_client push.latency_ms.p50 push.latency_ms.p99"
)
cases=("${@:3}")
((${#cases[@]})) || cases=(fanout-10000 fanout-1000 reads-5KB http-reads-5KB http-publish http-publish-flood long-poll-1000)

scratch=$(mktemp -d)
pid=
trap '[[ -z $pid ]] || kill "$pid"; rm -rf "$scratch"' EXIT
ulimit -Sn "$(ulimit -Hn)"

start_server() {
  local data=$scratch/data
  rm -rf "$data"
  if [[ $1 == confstorm ]]; then
    RUST_LOG=warn taskset -c 0 "$confstorm" serve --port "$port" --data-dir "$data" >/dev/null &
  else
    RNACOS_SDK_HOST=127.0.0.1 RNACOS_HTTP_CONSOLE_PORT=0 RNACOS_HTTP_PORT=$port RNACOS_GRPC_PORT=$((port + 1000)) \
      RNACOS_DATA_DIR=$data RUST_LOG=error taskset -c 0 "$rnacos" >/dev/null 2>&1 &
  fi
  pid=$!
  local url="http://127.0.0.1:$port/nacos/v1/cs/configs?dataId=probe&group=probe"
  local curl=(curl --silent --fail --noproxy '*' --retry-delay 1 --retry-all-errors --output /dev/null)
  "${curl[@]}" --retry 30 --data content=x "$url" && "${curl[@]}" --retry 2 "$url" && kill -0 "$pid"
}

stop_server() {
  kill "$pid"
  wait "$pid" || true
  pid=
}

# Now and then a fresh r-nacos acknowledges writes and stores none, until it is started again.
start_working_server() {
  for _ in 1 2 3 4 5; do
    start_server "$1" && return
    stop_server
  done
  echo "$1 does not serve what it has acknowledged" >&2
  return 1
}

for case in "${cases[@]}"; do
  read -ra scenario <<<"${scenarios[$case]}"
  for ((round = 1; round <= rounds; round++)); do
    order=(confstorm r-nacos)
    ((round % 2)) || order=(r-nacos confstorm)
    for server in "${order[@]}"; do
      echo "$case, round $round: $server" >&2
      start_working_server "$server"
      # Without thresholds, a run passes unless it lost or failed something.
      taskset -c 1 "$confstorm" run "${scenario[@]}" --set 'thresholds={}' --set "seed=$round" \
        --target "127.0.0.1:$port" --pid "$pid" --out "$scratch/$case/$server/$round" >"$scratch/screen" 2>&1 ||
        { cat "$scratch/screen" >&2; exit 1; }
      stop_server
    done
  done
done

echo "| Case | Metric | confstorm | r-nacos | Ratio | Ratio by round |"
echo "|---|---|---|---|---|---|"
for case in "${cases[@]}"; do
  for metric in ${metrics[$case]}; do
    jq -rn -L "$(dirname "$0")" --arg case "$case" --arg metric "$metric" \
      --slurpfile ours <(cat "$scratch/$case"/confstorm/*/result.json) \
      --slurpfile theirs <(cat "$scratch/$case"/r-nacos/*/result.json) '
      include "figures";
      ($ours | values_at($metric)) as $a | ($theirs | values_at($metric)) as $b | ratios($a; $b) as $ratios
      | "| \($case) | `\($metric)` | \($a | median | short) | \($b | median | short) | \($ratios | median | short) | \($ratios | min | short) to \($ratios | max | short) |"'
  done
done
