#!/usr/bin/env bash
# Usage: bundle.sh ARCHIVE PACK PATCHELF TOP_FILE... -- PROGRAM... -- THIRD_PARTY_LICENSE...
# Packs the programs with each library that they load, but for glibc's.
set -euo pipefail

archive=$1 pack=$2 patchelf=$3
shift 3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
name=$(basename "$archive" .tar.gz)
folder=$scratch/$name
mkdir -p "$folder"/{bin,lib,licenses}

while [[ $1 != -- ]]; do
  cp "$1" "$folder"
  shift
done
shift

while [[ $1 != -- ]]; do
  if [[ -e $folder/bin/${1##*/} ]]; then
    echo "Two programs of $name are named ${1##*/}: rename one" >&2
    exit 1
  fi
  install "$1" "$folder/bin"
  # Unlike a RUNPATH, an RPATH also serves the libraries' own needs, and comes
  # before a user's LD_LIBRARY_PATH.
  # shellcheck disable=SC2016 # The loader expands it.
  "$patchelf" --force-rpath --set-rpath '$ORIGIN/../lib' "$folder/bin/${1##*/}"
  ldd "$1" >"$scratch/libraries"
  while read -r library arrow path _; do
    [[ $arrow == '=>' && ! $library =~ ^lib(c|m|dl|rt|pthread)\.so ]] || continue
    install -m 644 "$path" "$folder/lib/$library"
  done <"$scratch/libraries"
  shift
done
shift

for file in "$@"; do
  # conda's are under licenses/PACKAGE, and Gloo's is at the top of its repository.
  place=${file#*/licenses/}
  install -D -m 644 "$file" "$folder/licenses/${place#external/}"
done
for library in "$folder"/lib/*; do
  library=${library##*/}
  if ! grep -qF "${library%%[._]*}" "$folder"/licenses/NOTICE*.txt; then
    echo "$library would be shipped without its licence: add it to //third_party:licenses and NOTICE.txt" >&2
    exit 1
  fi
done

"$pack" "$archive" --directory="$scratch" "$name"
