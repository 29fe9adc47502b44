#!/usr/bin/env bash
# Usage: run.sh SCENARIO PYTHON WHEEL WEFT_RUN [UNITTEST_ARGUMENT...]
# Installs the wheel in a fresh environment that has only PyTorch besides, and
# runs tests there, away from the checkout.
set -euo pipefail

scenario=$1 python=$(readlink -f "$2") wheel=$(readlink -f "$3")
WEFT_RUN=$(readlink -f "$4")
shift 4
export WEFT_RUN HOME=$TEST_TMPDIR TMPDIR=$TEST_TMPDIR OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo
cp python/tests/*.py "$TEST_TMPDIR"
cd "$TEST_TMPDIR"
"$python" -m venv --system-site-packages --without-pip env
env/bin/python -m pip install --quiet --no-index "$wheel"

case $scenario in
  flat)
    EXPECTED_BACKEND=shm env/bin/python -m torch.distributed.run --nproc-per-node 4 \
      --master-addr 127.0.0.1 --master-port 29500 every_rank.py "$@"
    ;;
  clusters)
    EXPECTED_BACKEND=heter "$WEFT_RUN" --clusters 1,3 -- env/bin/python every_rank.py "$@"
    ;;
  gpu_cases_on_cpu) env/bin/python gpu.py --device cpu "${1:-staged}" ;;
  lifecycle) env/bin/python lifecycle.py "$@" ;;
esac
