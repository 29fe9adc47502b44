#!/usr/bin/env bash
# Usage: dist_test.sh ARCHIVE
# The tools must run where the archive is unpacked, with nothing of the build's.
set -euo pipefail

folder="$(readlink -f "$TEST_TMPDIR")/another place"
mkdir "$folder"
tar -xzf "$1" -C "$folder" --strip-components=1
cd /

for program in "$folder"/bin/*; do
  env -i "$program" --help >/dev/null
  libraries=$(ldd "$program")
  if grep -F '=>' <<<"$libraries" | grep -vF "=> $folder/" | grep -vE '^\s*lib(c|m|dl|rt|pthread)\.so'; then
    echo "$program needs the libraries above from outside the archive" >&2
    exit 1
  fi
done

# Each licence in the notice's last column is there.
read -ra licenses <<<"$(sed -n '/^files /,/^$/p' "$folder/licenses/NOTICE.txt" | tail -n +2 | cut -c 65- | xargs)"
((${#licenses[@]}))
(cd "$folder/licenses" && ls ../LICENSE "${licenses[@]}" >/dev/null)

for link in "" --relay; do
  env -i "$folder/bin/weft_run" --clusters 2,2 $link -- "$folder/bin/weft_bench" -b 8 -e 64K -f 16 -n 2
done
