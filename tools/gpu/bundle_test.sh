#!/usr/bin/env bash
# Usage: bundle_test.sh ARCHIVE
# The GPU bundle must start where it is unpacked, and not pass without a GPU.
set -euo pipefail

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

size=$(stat --dereference --format=%s "$1")
echo "The archive has $((size >> 10)) KiB."
((size < 40 << 20)) || fail "that is over 40 MiB"

# shellcheck source=tools/release/unpack.sh
source tools/release/unpack.sh

bare=(env -i PATH=/usr/bin:/bin CUDA_VISIBLE_DEVICES=-1)
status=0
"${bare[@]}" "$folder/run" --output "$folder/the results" >"$TEST_TMPDIR/said" 2>&1 || status=$?
cat "$TEST_TMPDIR/said"
((status == 3)) || fail "run exited with $status"
grep -q "There is no GPU" "$TEST_TMPDIR/said" || fail "run does not say that there is no GPU"
grep -q "NVIDIA driver" "$TEST_TMPDIR/said" || fail "run does not say why"
grep -q '"gpus": 0' "$folder/the results/summary.json"

for program in "$folder"/bin/*_{test,benchmark}; do
  "${bare[@]}" "$program" --help >/dev/null || fail "$program does not start"
done

[[ -f $folder/gpu.py ]] || fail "gpu.py is missing"
grep -aq cuda-cudart "$folder"/weft-*.whl || fail "there is no wheel with CUDA"

# What skips by default fails with the setting that the script makes.
"${bare[@]}" "$folder/bin/device_test" >"$TEST_TMPDIR/said"
grep -qF '[  SKIPPED ]' "$TEST_TMPDIR/said"
! "${bare[@]}" WEFT_REQUIRE_GPU=1 "$folder/bin/device_test" >/dev/null || fail "a test passes without a GPU"
"${bare[@]}" WEFT_REQUIRE_GPU=1 "$folder/bin/copy_benchmark" >"$TEST_TMPDIR/said" 2>&1
grep -qF 'ERROR OCCURRED' "$TEST_TMPDIR/said" || fail "a benchmark passes without a GPU"
