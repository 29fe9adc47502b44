#!/usr/bin/env bash
# Usage: python/tests/with_pytorch.sh VERSION...
# For each PyTorch that third_party/pins has for Python 3.11: has pip build and install
# the last commit from its git URL, and runs the tests with it. Those that compile use
# Inductor, which needs g++. Each version takes 7 GB while it runs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
(($#)) || { sed -n '2s/^# //p' "$0" >&2 && exit 2; }

tools/bazel build //tools:weft_run
WEFT_RUN=$(readlink -f bazel-bin/tools/weft_run)
url=git+file://$PWD@$(git rev-parse HEAD)
pins=$PWD/third_party/pins
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp python/tests/*.py "$scratch"
cd "$scratch"
export WEFT_RUN OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo WEFT_TEST_COMPILER=inductor
export TORCHINDUCTOR_CACHE_DIR=$scratch/inductor
"$pins/fetch_conda.sh" "$pins/python-3.11.txt" "$scratch/python"

for version in "$@"; do
  python/bin/python -m venv --clear env
  env/bin/pip install --quiet --require-hashes --requirement "$pins/torch-$version-cp311.txt"
  # pip would reuse the wheel that it built for the version before.
  env/bin/pip install --no-deps --no-cache-dir "$url"
  EXPECTED_BACKEND=shm env/bin/python -m torch.distributed.run --standalone \
    --local-addr 127.0.0.1 --nproc-per-node 4 every_rank.py
  EXPECTED_BACKEND=heter "$WEFT_RUN" --clusters 1,3 -- env/bin/python every_rank.py
  env/bin/python lifecycle.py
done
