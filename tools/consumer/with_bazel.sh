#!/usr/bin/env bash
# Usage: with_bazel.sh VERSION [ARCHIVE]
# A Bzlmod consumer that asks for no C++ standard, on a Bazel that third_party/pins has.
# Up to 8 it has Debian's newest rules_cc, and that one's toolchain. Bazel 9 needs a
# rules_cc that no package has, so there it has fake_rules_cc.bzl.
version=${1:?Give a version of Bazel}
shift
# shellcheck source=tools/consumer/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=tools/consumer/registry.sh
source "$here/registry.sh"

"$root/third_party/pins/fetch_debian.sh" "$root/third_party/pins/newer_rules.txt" "$scratch/debian"
for package in "$scratch"/debian/*.deb; do dpkg -x "$package" "$scratch/debian"; done
rules=$scratch/debian/usr/share/bazel

# From 8, each test depends on a script for coverage, which never runs here.
mkdir -p "$scratch/rules_shell/shell"
touch "$scratch/rules_shell/shell/BUILD.bazel"
printf '%s\n' 'def sh_binary(name, srcs, **kwargs):' '    native.alias(name = name, actual = srcs[0])' \
  >"$scratch/rules_shell/shell/sh_binary.bzl"

export WEFT_BAZEL_VERSION=$version
enter consumer
use_registry
compile_less
# Weft must need none of the rules that Bazel would load unasked.
[[ $version == 7.* ]] || echo "common --incompatible_autoload_externally=" >>.bazelrc
write_module "$uses_rules_cc" "$uses_googletest"
publish_modules_of "$(bazel info install_base)"

if [[ $version == [78].* ]]; then
  # It predates Bazel 8, which has no such rule.
  sed -i '/^cc_proto_library =/d' "$rules/rules/cc/cc/defs.bzl"
  publish bazel_skylib 1.9.1 "$rules/tools/skylib" "$uses_platforms"
  publish rules_cc "$(asked_version rules_cc)" "$rules/rules/cc" "$uses_platforms" \
    'bazel_dep(name = "bazel_skylib", version = "1.9.1")' \
    "$(grep -E '^(cc_configure|use_repo|register_toolchains)' "$rules/rules/cc/MODULE.bazel")"
else
  mkdir -p "$scratch/fake/cc"
  cp "$here/fake_rules_cc.bzl" "$scratch/fake/cc/defs.bzl"
  (
    cd "$scratch/fake/cc"
    touch BUILD.bazel
    echo 'ACTION_NAMES = None' >action_names.bzl
    printf '%s\n' 'find_cc_toolchain = None' 'use_cc_toolchain = lambda: []' >find_cc_toolchain.bzl
    for rule in cc_binary cc_library; do
      printf '%s\n' "load(':defs.bzl', _rule = '$rule')" "$rule = _rule" >"$rule.bzl"
    done
  )
  publish rules_cc "$(asked_version rules_cc)" "$scratch/fake"
  echo "build --action_env=CC" >>.bazelrc
fi

bazel version | grep -F "Build label: $version"
passes //:all_reduce_test //:relay_test
not_fetched openmpi mpich weft_cuda weft_nccl
