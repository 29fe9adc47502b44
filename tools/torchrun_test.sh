#!/usr/bin/env bash
# Usage: torchrun_test.sh TORCHRUN HELLO LEAVER
# Runs the hello example under PyTorch's own launcher, with no Weft variable set.
set -euo pipefail

torchrun=("$(readlink -f "$1")" --no-python --local-addr 127.0.0.1)
hello=$2
leaver=$3
output=$TEST_TMPDIR/output
export HOME=$TEST_TMPDIR

# Usage: expect LINES SUM
expect() {
  cat "$output"
  [[ $(grep -c "the ranks add up to $2" "$output") == "$1" ]]
}

echo "One node, on which each rank joins two jobs in a row."
"${torchrun[@]}" --nproc-per-node 3 --master-addr 127.0.0.1 --master-port 29600 \
  sh -c "$hello && $hello" >"$output"
expect 6 3

echo "Two nodes."
: >"$output"
nodes=()
for node in 0 1; do
  "${torchrun[@]}" --nnodes 2 --node-rank "$node" --nproc-per-node 2 \
    --master-addr 127.0.0.1 --master-port 29601 "$hello" >>"$output" &
  nodes+=($!)
done
for node in "${nodes[@]}"; do wait "$node"; done
expect 4 6

echo "A rendezvous, and a restart after rank 1 has failed to join."
"${torchrun[@]}" --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 \
  --max-restarts 1 sh -c \
  "[ \$RANK\$TORCHELASTIC_RESTART_COUNT = 10 ] && sleep 1 && exit 1; exec $hello" >"$output"
expect 2 1

echo "Two agents. One's worker crashes while the other's computes, so only one counts a restart."
: >"$output"
worker="$hello >/dev/null
if [ -e $TEST_TMPDIR/crashed ] && [ -e $TEST_TMPDIR/ran.\$NODE ]; then
  echo count \$TORCHELASTIC_RESTART_COUNT; exec $hello
fi
: >$TEST_TMPDIR/ran.\$NODE
[ \$NODE = 1 ] && exec sleep 600
until [ -e $TEST_TMPDIR/ran.1 ]; do sleep 0.1; done
: >$TEST_TMPDIR/crashed; exit 1"
nodes=()
for node in 0 1; do
  NODE=$node WEFT_TIMEOUT=1m "${torchrun[@]}" --nnodes 2 --nproc-per-node 1 --max-restarts 1 \
    --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:29602 --rdzv-id counts \
    sh -ec "$worker" >>"$output" &
  nodes+=($!)
done
for node in "${nodes[@]}"; do wait "$node"; done
expect 2 1
grep -qx "count 0" "$output"
grep -qx "count 1" "$output"

echo "Rank 0 fails while rank 1 computes for good."
status=0
timeout 120 "${torchrun[@]}" --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29603 \
  "$leaver" local 3 "$TEST_TMPDIR/never" 2>"$output" || status=$?
cat "$output"
[[ $status == 1 ]]
grep -q "exitcode *: 3" "$output"
