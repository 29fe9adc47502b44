#!/usr/bin/env bash
# Usage: as_module.sh [ARCHIVE [BAZEL_FLAG...]]
# A Bzlmod root module that takes Weft with an override, and has its own Abseil.
# shellcheck source=tools/consumer/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=tools/consumer/registry.sh
source "$here/registry.sh"

enter consumer
use_registry
cat >>.bazelrc <<EOF
# It only takes declarations away: see tools/build/precompiled_header.bzl.
build --cxxopt=-D_GLIBCXX_CHRONO_IO_H
# Kernels for one instruction set. from_archive.sh compiles them for all.
build --copt=-DHWY_COMPILE_ONLY_STATIC
common ${*:2}
EOF

# A newcomer writes no more than that.
write_module
bazel build --nobuild @weft//store
not_fetched gloo openmpi mpich weft_cuda weft_nccl
bazel build --nobuild @weft @weft//tools:{weft_run,weft_bench,weft_relay}

for_tests=("$uses_rules_cc" 'bazel_dep(name = "googletest", version = "1.17.0.bcr.2")')

# The consumer's Abseil wins if it is newer than what Weft asks for,
write_module "${for_tests[@]}" 'bazel_dep(name = "abseil-cpp", version = "20260526.0")'
linked=$(linked_abseil //:all_reduce_test_rank)
[[ $linked == 2605 ]] || fail "it links Abseil $linked"

# and one that is two years older than Weft's own pin is not pushed aside.
write_module "${for_tests[@]}" 'bazel_dep(name = "abseil-cpp", version = "20240116.2")'
passes //:all_reduce_test
grep -q "Abseil 20240116" bazel-testlogs/all_reduce_test/test.log || fail "it ran with another Abseil"
