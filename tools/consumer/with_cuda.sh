#!/usr/bin/env bash
# A consumer with a kernel of its own, as a Bzlmod module and then as a WORKSPACE.
# shellcheck source=tools/consumer/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=tools/consumer/registry.sh
source "$here/registry.sh"

flag=--@weft//third_party

# Usage: enter_cuda NAME
enter_cuda() {
  enter "$1"
  cp "$here/cuda.BUILD" BUILD.bazel
  cp "$here/kernel.cu" .
  echo "build --cxxopt=-std=c++20 --sandbox_block_path=/usr/local/cuda" >>.bazelrc
}

# Usage: compiles_with TEXT FLAG...
compiles_with() {
  bazel aquery "$flag:with_cuda" "${@:2}" 'mnemonic(CudaCompile, //:kernel)' >"$log"
  grep -qF -- "$1" "$log" || fail "with ${*:2}, nvcc is not given $1"
}

enter_cuda module
use_registry
write_module "$uses_rules_cc" "$uses_googletest"
bazel build //...
fails_with needs_with_cuda_flag build //:kernel
not_fetched weft_cuda weft_nccl
passes "$flag:with_cuda" //:kernel_test

compiles_with arch=compute_89,code=sm_89 "$flag:cuda_architectures=8.9; 10.0+PTX"
grep -qF arch=compute_100,code=compute_100 "$log" || fail "+PTX was ignored"
! grep -F code=sm_80 "$log" || fail "a default architecture was kept"
fails_with 'not "hopper"' build --nobuild "$flag:with_cuda" "$flag:cuda_architectures=hopper" //:kernel

# The packages that were just fetched serve as an installed toolkit.
cp -R "$(bazel info output_base)"/external/*weft_cuda/env "$scratch/toolkit"
own="local_cuda_repository(name = 'own_cuda', path = '$scratch/toolkit')"
printf '%s\n' 'local_cuda_repository = use_repo_rule("@weft//third_party:cuda.bzl", "local_cuda_repository")' \
  "$own" >>MODULE.bazel
compiles_with own_cuda/bin/nvcc "$flag:cuda_toolkit=@own_cuda//:toolkit"
expunge

enter_cuda workspace
write_workspace
printf '%s\n' 'load("@weft//third_party:cuda.bzl", "local_cuda_repository")' "$own" >>WORKSPACE
passes "$flag:with_cuda" "$flag:cuda_toolkit=@own_cuda//:toolkit" //:kernel_test
not_fetched weft_cuda weft_nccl
compiles_with weft_cuda/bin/nvcc
