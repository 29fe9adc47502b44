#!/usr/bin/env bash
# Usage: run_test.sh RUN
# What the bundle's script does on a host with a GPU, with scripts as programs.
# shellcheck disable=SC2016 # The programs expand their own variables.
set -euo pipefail

folder="$(readlink -f "$TEST_TMPDIR")/a bundle"
mkdir -p "$folder"/{bin,loader,tools}
cp "$1" "$folder/run"
cd "$folder"

# Usage: program PATH BODY
program() {
  printf '#!/usr/bin/env bash\n%s\n' "$2" >"$1"
  chmod +x "$1"
}

# Usage: exits STATUS COMMAND...
exits() {
  local status=0
  "${@:2}" >said 2>&1 || status=$?
  ((status == $1)) || { cat said && echo "FAILED: ${*:2} exited with $status" && exit 1; }
}

# Usage: has FILE PATTERN
has() {
  grep -qE -- "$2" "$1" || { cat "$1" && echo "FAILED: $1 lacks $2" && exit 1; }
}

# Usage: gtest NAME CASE:BODY...
gtest() {
  local each list='' bodies=''
  for each in "${@:2}"; do
    list+="  ${each%%:*}  # GetParam() = 1\n" bodies+="*.${each%%:*}) ${each#*:} ;; "
  done
  program "bin/$1" "case \$1 in --gtest_list_tests) printf 'Running main()\nSuite.\n$list' ;; $bodies esac"
}

# Usage: benchmark NAME BODY
benchmark() {
  program "bin/$1" "[[ \$1 == --benchmark_list_tests ]] && echo 'Copy/bytes:64' && exit; $2"
}

program bin/list_gpus 'echo "cuda:0: a script"'
gtest bad_test 'Crashes:echo last words; kill -ABRT $$' 'Hangs:sleep 600 & echo $! >rank; wait' 'GoesOn:true'
gtest good_test 'Skips:echo "[  SKIPPED ] Suite.Skips (0 ms)"' 'Passes:[[ $WEFT_REQUIRE_GPU ]]'
program bin/broken_test 'exit 127'
benchmark good_benchmark 'echo "Copy/bytes:64 of_pinned=1 with $WEFT_NCCL_LIBRARY"; echo "{}" >"${3#*=}"'
benchmark wrong_benchmark 'echo "ERROR OCCURRED: the copy differs"'
program bin/train '[[ $1 == --device && $2 == cuda ]]'
program bin/helper 'exit 1'

for jobs in 1 3; do
  exits 1 ./run --timeout=5s --jobs "$jobs" --output "the results"
  has said '^failed +bad_test/Suite.Crashes$'
  has said '^last words$'
  has said '^timed out +bad_test/Suite.Hangs$'
  has said '^failed +broken_test/'
  has said '^Copy/bytes:64 of_pinned=1'
  has said '^failed +wrong_benchmark/Copy/bytes:64$'
  has said '^5 passed, 4 failed, 1 skipped'
  has "the results/summary.json" '^\{"gpus": 1, "passed": 5, "failed": 4, .*"bad_test/Suite.GoesOn", "result": "passed"'
  ls "the results"/good_{test_Suite.Passes.log,benchmark_Copy_bytes_64.json} >/dev/null
  ! grep -qsE '^State:\s+[RS]' "/proc/$(<"the results/rank")/status" || { echo "FAILED: a rank is left" && exit 1; }
done

# The whole run has a limit too, and what it leaves out is no pass.
exits 1 ./run --budget 10 --jobs 1 Hangs GoesOn
has said '^timed out +bad_test/Suite.Hangs$'
has said '^not run +bad_test/Suite.GoesOn$'

# NCCL: the variable wins over the loader's path, and that over pip's.
mkdir -p site/nvidia/nccl/lib
touch own.so loader/libnccl.so.2 site/nvidia/nccl/lib/libnccl.so.2
program tools/ldconfig ''
program tools/python3 "echo '$folder/site/nvidia/nccl/lib/libnccl.so.2'"
export PATH=$folder/tools:$PATH
exits 0 ./run good
has said "with $folder/site/nvidia"
LD_LIBRARY_PATH=/nowhere:$folder/loader exits 0 ./run good
has said "with $folder/loader/"
WEFT_NCCL_LIBRARY=own.so LD_LIBRARY_PATH=$folder/loader exits 0 ./run good
has said "with $folder/own.so"

# PyTorch. This python3 "unpacks" a wheel by copying it, and runs it as gpu.py.
program tools/python3 'case $1 in
  -c) [[ $HAS_TORCH ]] ;;
  -m) mkdir "$5" && cp "$4" "$5/weft" ;;
  */gpu.py) "${PYTHONPATH%%:*}/weft" "${@:2}" ;;
esac'
program weft-1.whl 'case $1 in
  --list) printf "%s\n" "/lib/torch.py: a warning" staged/ddp nccl/ddp nccl/moe ;;
  */ddp) echo "NCCL is <${WEFT_NCCL_LIBRARY:-}>" ;;
  *) exit 1 ;;
esac'
HAS_TORCH=1 LD_LIBRARY_PATH=$folder/loader exits 1 ./run pytorch GoesOn
has said '^failed +pytorch/nccl/moe$'
has said '^3 passed, 1 failed, 0 skipped'
has weft-gpu-results/summary.json '"cases": \[\{"name": "pytorch/staged/ddp", "result": "passed"'
has weft-gpu-results/pytorch_nccl_ddp.log '^NCCL is <>$'
HAS_TORCH=1 WEFT_NCCL_LIBRARY=own.so exits 0 ./run nccl/ddp
has weft-gpu-results/pytorch_nccl_ddp.log "^NCCL is <$folder/own.so>$"

exits 0 ./run pytorch
has said '^PyTorch: skipped, since there is no python3 that has PyTorch$'
has said '^0 passed, 0 failed, 1 skipped'

program weft-1.whl 'echo "ImportError: built for another PyTorch" >&2; exit 1'
HAS_TORCH=1 exits 1 ./run pytorch
has said '^PyTorch: .*built for another PyTorch$'
has said '^failed +pytorch/--list$'

WEFT_NCCL_LIBRARY=missing.so exits 2 ./run
has said "not a file"
exits 2 ./run good typo
has said "named like 'typo'"
exits 2 ./run --timeout soon
exits 2 ./run --output
exits 2 ./run --jobs 0
exits 0 ./run --help
has said "^Usage"
