#!/usr/bin/env bash
# Usage: bazel run //testing/scale:start [-- CASE...]
# Starts jobs of real processes with weft_run, each job in a network namespace of
# its own, and prints how long they take. A case is one of these:
#
#   gloo:N      N ranks on the Gloo backend pass a barrier
#   clusters:N  so do N ranks in clusters of eight
#   hosts:N     N ranks on hosts of eight also all-reduce 4 KiB, and lose a rank
#   groups:N:H  N ranks, H to a host, make 200 groups of them all
#
# Times run from before the launcher starts until the last rank is through.
# Traffic is all that crossed loopback until the last process had ended.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [[ ${1:-} != --inside ]]; then
  (($#)) || set -- gloo:120 clusters:240 hosts:1024 groups:16:{16,8,1}
  for case in "$@"; do unshare --user --map-root-user --net "$0" --inside "$case"; done
  exit
fi

IFS=: read -r kind ranks per_host <<<"$2"
case $kind in
  gloo) per_host=$ranks ;;
  clusters | hosts) per_host=8 ;;
  groups) ;;
  *) echo "there is no case \"$2\"" >&2 && exit 2 ;;
esac

ip link set lo up
log=$(mktemp)
trap 'rm "$log"' EXIT
begun=$(date +%s%N)
# A launcher starts at most 1,024.
nodes=$(((ranks + 1023) / 1024))
for ((node = 0; node < nodes; ++node)); do
  WEFT_TOKEN=$log tools/weft_run -n $((ranks / nodes + (node < ranks % nodes))) --keep-going \
    --nodes "$nodes" --node-rank "$node" --store 127.0.0.1:29500 \
    -- "$PWD/testing/scale/start_rank" "$kind" "$per_host" >>"$log" &
done
wait
ended=$(date +%s%N)
bytes=$(awk -F '[: ]+' '$2 == "lo" { print $3 }' /proc/net/dev)

# The values that the ranks printed after a word, ascending.
values() { grep -oE "\b$1 [0-9]+" "$log" | cut -d ' ' -f 2 | sort -n; }
# The time from $1 to $2, in seconds, or in thousandths with a third argument.
span() { awk "BEGIN { printf \"%.2f\", $(($2 - $1)) / ${3:-1e9} }"; }
# The time at which the last of $2 ranks printed $1.
last() {
  (($(values "$1" | wc -l) == $2)) || { echo "only some ranks have $1" >&2 && exit 1; }
  values "$1" | tail -n 1
}

started=$(last started "$ranks")
line="$2: started in $(span "$begun" "$started") s"
if [[ $kind == hosts ]]; then
  summed=$(last summed "$ranks")
  killed=$(last killed 1)
  named=$(last named $((ranks - 1)))
  line+=", summed by $(span "$begun" "$summed") s, named by $(span "$begun" "$named") s"
  line+=" ($(span "$killed" "$named") s after the kill)"
fi
if [[ $kind == groups ]]; then
  connections=$(last connections 1)
  echo "$2: a group in $(span 0 "$(values group | sed -n 100p)" 1e6) ms (median), $connections new connections"
else
  echo "$line, ended by $(span "$begun" "$ended") s; $(span 0 "$bytes" 1e6) MB"
fi
