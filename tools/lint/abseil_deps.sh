#!/usr/bin/env bash
# Usage: abseil_deps.sh PASSED TARGET "DEP..." FILE...
# Creates the file PASSED if each Abseil header that the files include belongs
# to one of the deps, given as package:name. The prebuilt Abseil offers every
# header through every label, so only a consumer's build would notice otherwise.
set -euo pipefail

passed=$1 target=$2 deps=" $3 "
shift 3

# The upstream target that has absl/$1.h.
owner() {
  case $1 in
    base/attributes | base/macros | base/optimization | base/thread_annotations) echo core_headers ;;
    base/call_once | base/casts) echo base ;;
    container/btree_*) echo btree ;;
    flags/declare) echo flag ;;
    flags/usage_config) echo config ;;
    strings/cord | strings/str_format | strings/string_view) echo "${1#*/}" ;;
    strings/* | time/*) echo "${1%/*}" ;;
    *) echo "${1#*/}" ;;
  esac
}

status=0
while read -r header; do
  label=absl/${header%/*}:$(owner "$header")
  if [[ $deps != *" $label "* ]]; then
    echo "$target includes absl/$header.h: add @abseil-cpp//$label to its deps"
    status=1
  fi
done < <(sed -nE 's|^#include "absl/(.*)\.h".*|\1|p' "$@" | sort -u)
((status == 0)) && touch "$passed"
