#!/usr/bin/env bash
# Usage: bundle_on_fake_test.sh ARCHIVE FAKE
# Runs the GPU bundle as it ships, with the fakes of the driver and of NCCL as its
# one GPU. They cannot run compiled kernels, so those programs are left out, and
# so are the sweeps and the sizes that only take long.
set -euo pipefail

fake=$(readlink -f "$2")
# shellcheck source=tools/release/unpack.sh
source tools/release/unpack.sh

rm "$folder"/bin/{moe_*,train_moe,scaled_sum_test}
env -i PATH=/usr/bin:/bin CUDA_VISIBLE_DEVICES=0 \
  LD_LIBRARY_PATH="$(dirname "$fake")" WEFT_NCCL_LIBRARY="$fake" \
  "$folder/run" --output "$folder/results" --jobs 2 --timeout 300 --budget 800 \
  train/ rules_test/ device_test/CudaTest Launches MoeRings SurvivorsShrink SeededSequences \
  bytes:4096 PoisonUnless weft_bench/clusters | tee "$TEST_TMPDIR/said"

for figure in of_raw= added_us= of_pinned= "Out of bounds values : 0 OK"; do
  grep -qF "$figure" "$TEST_TMPDIR/said" || { echo "FAILED: no $figure" && exit 1; }
done
