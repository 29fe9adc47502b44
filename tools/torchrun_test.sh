#!/usr/bin/env bash
# Usage: torchrun_test.sh TORCHRUN HELLO
# Runs the hello example under PyTorch's own launcher, with no Weft variable set.
set -euo pipefail

torchrun=("$(readlink -f "$1")" --no-python --local-addr 127.0.0.1)
hello=$2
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
