#!/usr/bin/env bash
# Usage: run_ranks.sh WEFT_RUN OPTION... -- PROGRAM ARGUMENT...
# Runs the ranks of a weft_test, which cannot share what Bazel gives to one test.
set -euo pipefail

launcher=()
while [[ $1 != -- ]]; do
  launcher+=("$1")
  shift
done
shift

# An error that names the missing rank must come before Bazel's timeout does.
export WEFT_TIMEOUT=${WEFT_TIMEOUT:-$(((TEST_TIMEOUT + 1) / 2))}
# One rank's report could say that all is well. Bazel makes one from the log.
unset XML_OUTPUT_FILE GUNIT_OUTPUT
# Under `bazel run`, weft_run would leave the runfiles for this folder.
unset BUILD_WORKING_DIRECTORY

# GoogleTest makes this file as it starts, and deletes it after the last test.
unfinished=$(mktemp -d "$TEST_TMPDIR/unfinished.XXXXXX")
# shellcheck disable=SC2016 # Each rank's own shell expands it.
"${launcher[@]}" -- bash -c 'TEST_PREMATURE_EXIT_FILE=$0/$WEFT_RANK exec "$@"' \
  "$unfinished" "$PWD/$1" "${@:2}"

shopt -s nullglob
status=0
for file in "$unfinished"/*; do
  echo "weft_test: rank ${file##*/} exited before its tests had finished" >&2
  status=1
done
exit "$status"
