#!/usr/bin/env bash
# Usage: python/tests/fine_tuning.sh
# Follows docs/frameworks.md in a fresh environment. Each example must give the
# same losses across two clusters as on Gloo. It downloads the frameworks, and
# distilgpt2 from huggingface.co.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

tools/bazel build @pytorch//:python //python:wheel //tools:weft_run
python=$(tools/bazel info output_base)/external/pytorch/env/bin/python
wheel=$PWD/$(tools/bazel cquery --output=files //python:wheel)
weft_run=$(readlink -f bazel-bin/tools/weft_run)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$python" -m venv --system-site-packages --without-pip "$scratch/env"
"$scratch/env/bin/python" -m pip install --quiet --no-deps --require-hashes --requirement third_party/pins/frameworks.txt
"$scratch/env/bin/python" -m pip install --quiet --no-index "$wheel"

cp examples/pytorch/*.py LICENSE "$scratch"
cd "$scratch"
export OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo CUDA_VISIBLE_DEVICES=-1
steps=6

# A framework that fell back to Gloo would give the same losses too. So this
# runs an example, and then asks Weft what it has carried.
cat >checked.py <<EOF
import json, runpy, sys
from unittest import mock
import weft

del sys.argv[0]
with mock.patch("torch.distributed.destroy_process_group"):
    runpy.run_path(sys.argv[0], run_name="__main__")
assert [each.cluster for each in weft.members()] == ["0", "1"], weft.members()
assert weft.backend_name() != "shm", "the clusters share memory"
calls = json.loads(weft.history())["collectives"]
summed = sum(each["count"] for each in calls if each["name"].startswith("all_reduce"))
parameters = 81_912_576
assert summed >= $steps * parameters, f"Weft summed only {summed} numbers"
print(f"Weft summed {summed} numbers, by {weft.backend_name()}.")
EOF

# Usage: losses NAME COMMAND...
# Runs an example, and leaves its losses in the file NAME.
losses() {
  "${@:2}" LICENSE --steps "$steps" >log 2>&1 ||
    { cat log && echo "FAILED: ${*:2}" && exit 1; }
  grep -aoE 'step [0-9]+: loss [0-9]+\.[0-9]+' log >"$1" || true
  echo "$1: $(cut -d ' ' -f 4 "$1" | xargs) $(grep -aom 1 'Weft summed.*' log)"
  (($(wc -l <"$1") == steps)) || { cat log && echo "FAILED: it lacks a loss" && exit 1; }
}

# Usage: on_two_nodes COMMAND...
# Each node has a launcher of its own, and one rank.
on_two_nodes() {
  local port node launchers=() status=0
  port=$(env/bin/python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  for node in 0 1; do
    WEFT_TOKEN=$scratch "$weft_run" --nodes 2 --node-rank "$node" --store "127.0.0.1:$port" \
      -n 1 --clusters 1,1 -- "$@" &
    launchers+=("$!")
  done
  for node in "${launchers[@]}"; do wait "$node" || status=$?; done
  return "$status"
}

for example in trainer.py lightning_module.py; do
  echo "$example"
  losses gloo env/bin/python -m torch.distributed.run --standalone --local-addr 127.0.0.1 \
    --nproc-per-node 2 "$example" --backend gloo
  losses direct "$weft_run" --clusters 1,1 -- env/bin/python checked.py "$example"
  losses relay "$weft_run" --clusters 1,1 --relay -- env/bin/python checked.py "$example"
  losses nodes on_two_nodes env/bin/python checked.py "$example"
  for other in direct relay nodes; do
    diff gloo "$other" || { echo "FAILED: the losses of gloo and $other differ" && exit 1; }
  done
done
echo "The losses are equal."
