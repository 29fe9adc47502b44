#!/usr/bin/env bash
# Usage: exports_test.sh SYMBOLS
# libtorch exports a Gloo with other layouts under the same names. So a shared
# library that holds Weft must neither offer nor ask for any of those names.
set -euo pipefail

grep -q ' T weft::Job::FromEnvironment' "$1" || { echo "$1 is not a list of Weft's symbols" && exit 1; }
# One that names a type of Weft's cannot be libtorch's.
if grep 'gloo::' "$1" | grep -v 'weft::'; then
  echo "The symbols above are visible. Compile the code that uses Gloo with -fvisibility=hidden."
  exit 1
fi
