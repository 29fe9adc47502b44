#!/usr/bin/env bash
# Usage: as_module.sh [ARCHIVE [BAZEL_FLAG...]]
# A Bzlmod root module that takes Weft with an override, and has its own Abseil.
# It asks for no C++ standard, and can use neither conda nor apt.
# shellcheck source=tools/consumer/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=tools/consumer/registry.sh
source "$here/registry.sh"

mkdir "$scratch/bin"
for client in micromamba mamba conda apt-get dpkg; do ln -s "$(type -P false)" "$scratch/bin/$client"; done
PATH=$scratch/bin:$PATH

enter consumer
use_registry
compile_less
cat >>.bazelrc <<EOF
# The default of rules_cc's toolchain, which the registry's copy is too old to have.
common --repo_env=BAZEL_CXXOPTS=-std=c++17
common ${*:2}
EOF

# A newcomer writes no more than that.
write_module
bazel build --nobuild @weft//store
not_fetched gloo openmpi mpich weft_cuda weft_nccl
bazel build --nobuild @weft @weft//tools:{weft_run,weft_bench,weft_relay}
fails_with "--@weft//third_party:mpi=" build --nobuild @weft//job:mpi

# A Gloo of the consumer's own takes its place.
mkdir "$scratch/own_gloo"
touch "$scratch/own_gloo/REPO.bazel"
echo 'alias(name = "gloo", actual = "@@//:own_library", visibility = ["//visibility:public"])' >"$scratch/own_gloo/BUILD.bazel"
write_module "$uses_rules_cc" \
  "use_repo_rule('@bazel_tools//tools/build_defs/repo:local.bzl', 'local_repository')(name = 'gloo', path = '$scratch/own_gloo')" \
  'override_repo(use_extension("@weft//third_party:extensions.bzl", "backends"), "gloo")'
depends @weft //:own_library

for_tests=("$uses_rules_cc" "$uses_googletest")

# The consumer's Abseil wins if it is newer than what Weft asks for,
write_module "${for_tests[@]}" 'bazel_dep(name = "abseil-cpp", version = "20260526.0")'
linked=$(linked_abseil //:all_reduce_test_rank)
[[ $linked == 2605 ]] || fail "it links Abseil $linked"
# though it is C++17, where its Status takes another type than in Weft's C++20;
bazel build @weft//tools:weft_relay

# and one that is two years older than Weft's own pin is not pushed aside.
write_module "${for_tests[@]}" 'bazel_dep(name = "abseil-cpp", version = "20240116.2")'
passes //:all_reduce_test
grep -q "Abseil 20240116" bazel-testlogs/all_reduce_test/test.log || fail "it ran with another Abseil"
