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

# A host with neither apt-get nor micromamba.
mkdir "$scratch/bin"
for program in bash mkdir mktemp readlink; do ln -s "$(type -P $program)" "$scratch/bin"; done
bare=--repo_env=PATH=$scratch/bin
fails_with "--@weft//third_party:with_gloo=false" query "$bare" @gloo//:all
fails_with "--@weft//third_party:mpi=" query "$bare" @openmpi//:all
fails_with 'declare a repository named "google_benchmark"' query "$bare" @google_benchmark//:all

level=$(bazel aquery 'inputs(".*/reduce[.]cc", @weft//tensor:reduce)' | grep -oE '^ +-O\w+' | tail -n 1)
[[ $level == *-O2 ]] || fail "the kernels are compiled with $level"

fails_with "exited with code 1" test //:failing_test --test_filter=LastRank.Fails
fails_with "rank 2 exited before its tests had finished" test //:failing_test --test_filter=LastRank.ExitsWithZero
passes //:all_reduce_test
