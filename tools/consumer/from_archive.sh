#!/usr/bin/env bash
# A WORKSPACE that takes Weft from the release archive, with the default of each library.
# shellcheck source=tools/consumer/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

enter consumer
write_workspace
precompile_headers

bazel build @weft//store
not_fetched gloo openmpi mpich

own=('--@weft//third_party:gloo=//:own_library' '--@weft//third_party:mpi=//:own_library')
depends @weft//:weft //:own_library "${own[0]}"
depends @weft//job:mpi //:own_library "${own[1]}"
not_fetched gloo openmpi mpich

# So does a @gloo of the workspace's own.
mkdir "$scratch/own_gloo"
cp WORKSPACE "$scratch"
touch "$scratch/own_gloo/WORKSPACE"
echo 'alias(name = "gloo", actual = "@//:own_library", visibility = ["//visibility:public"])' >"$scratch/own_gloo/BUILD.bazel"
sed -i "1i local_repository(name = 'gloo', path = '$scratch/own_gloo')" WORKSPACE
depends @weft//:weft //:own_library
cp "$scratch/WORKSPACE" .

# A host with no micromamba.
mkdir "$scratch/bin"
ln -s "$BASH" "$scratch/bin"
bare=--repo_env=PATH=$scratch/bin
fails_with "--@weft//third_party:mpi=" query "$bare" @openmpi//:all
fails_with 'declare a repository named "google_benchmark"' query "$bare" @google_benchmark//:all

level=$(bazel aquery 'inputs(".*/reduce[.]cc", @weft//tensor:reduce)' | grep -oE '^ +-O\w+' | tail -n 1)
[[ $level == *-O2 ]] || fail "the kernels are compiled with $level"

fails_with "exited with code 1" test //:failing_test --test_filter=LastRank.Fails
fails_with "rank 2 exited before its tests had finished" test //:failing_test --test_filter=LastRank.ExitsWithZero
passes //:all_reduce_test
