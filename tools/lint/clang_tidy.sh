#!/usr/bin/env bash
# Usage: clang_tidy.sh PASSED CLANG_TIDY CLANG CONFIG PRECOMPILED SOURCE FLAG...
# Creates the file PASSED if clang-tidy finds nothing. Otherwise shows what it
# found, with headers under their paths in the checkout.
set -euo pipefail

passed=$1 clang_tidy=$2 clang=$3 config=$4 precompiled=$5 source=$6
shift 6

# Consumers compile without precompiled headers, so the lint must notice a missing
# include. Outside tests it takes one only if the source brings the same: by its own
# header, if it starts with one, since that has to stand alone.
includes=$(grep -m 1 '^#include' "$source" | grep '"' || cat "$source")
if [[ $precompiled == */test_header.pch || $("$clang" "$@" -M - <<<"$includes" 2>&1) == *absl/status/status.h* ]]; then
  set -- "$@" -include-pch "$precompiled"
else
  set -- "$@" -D_GLIBCXX_CHRONO_IO_H # See tools/build/precompiled_header.bzl.
fi

# Huge pages spare it most of its page faults.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1
if ! findings=$("$clang_tidy" --quiet --config-file="$config" "$source" -- "$@" 2>&1); then
  sed -E -e '/ generated\.$/d' -e 's#[^ ]*/(_virtual_includes/[^/]+|execroot)/weft/##' <<<"$findings"
  exit 1
fi
touch "$passed"
