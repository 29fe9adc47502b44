#!/usr/bin/env bash
# A WORKSPACE that takes Weft from a git URL, and leaves Gloo out.
# shellcheck source=tools/consumer/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# The checkout's own history would lack what is not committed yet.
tar -xzf "$archive" -C "$scratch"
git=(git -C "$scratch/weft" -c user.name=consumer -c user.email=consumer@example.invalid -c commit.gpgSign=false)
"${git[@]}" init --quiet
"${git[@]}" add .
"${git[@]}" commit --quiet --message Weft

enter consumer
cat >WORKSPACE <<EOF
load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")

git_repository(
    name = "weft",
    commit = "$("${git[@]}" rev-parse HEAD)",
    remote = "file://$scratch/weft",
)

load("@weft//third_party:repositories.bzl", "weft_repositories")

weft_repositories()
EOF
echo "build --@weft//third_party:with_gloo=false" >>.bazelrc
precompile_headers

fails_with "join the clusters through a relay" test //:all_reduce_test
passes //:relay_test
not_fetched gloo openmpi mpich weft_cuda weft_nccl

# An Abseil of the workspace's own wins, under either of its usual names.
cp WORKSPACE "$scratch/WORKSPACE"
for name in abseil-cpp com_google_absl; do
  sed "/^weft_repositories/i\\
load('@weft//third_party:abseil.bzl', 'abseil_repository')\\
abseil_repository(name = '$name', pins = '@weft//third_party:pins/oldest_abseil.txt')" "$scratch/WORKSPACE" >WORKSPACE
  linked=$(linked_abseil //:relay_test_rank)
  [[ $linked == 2401 ]] || fail "with its own @$name, it links Abseil $linked"
done
