#!/usr/bin/env bash
# Usage: clang_tidy.sh PASSED CLANG_TIDY ARGUMENT...
# Creates the file PASSED if clang-tidy finds nothing. Otherwise shows what it
# found, with headers under their paths in the checkout.
set -euo pipefail

if ! findings=$("$2" --quiet "${@:3}" 2>&1); then
  sed -E -e '/ generated\.$/d' -e 's#[^ ]*/(_virtual_includes/[^/]+|execroot)/weft/##' <<<"$findings"
  exit 1
fi
touch "$1"
