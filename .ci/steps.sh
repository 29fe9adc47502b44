# shellcheck shell=bash
# Sourced by a CI script: defines `step`, and reports when the script ends.
#
#   step "name" command argument...
#
# A failed step does not stop the later ones. In the closing line each Bazel
# test counts once for each step that runs it; a step without tests counts as
# one, and so does a failure that no test accounts for.

scratch=$(mktemp -d)
: >"$scratch/results"

step() {
  local name=$1 start=$SECONDS result=passed log=$scratch/$BASHPID.log summary good=0 bad=0
  shift
  printf '\n=== %s: %s\n' "$name" "$*"
  "$@" </dev/null 2>&1 | tee "$log"
  # Bazel's 4 means no tests, which a part of the tree may well have.
  [[ ${PIPESTATUS[0]} =~ ^(0${partial:+|4})$ ]] || result=FAILED

  # "Executed 5 out of 11 tests: 9 tests pass, 1 fails to build and 1 was skipped."
  summary=$(grep -aE '^Executed [0-9]+ out of [0-9]+ tests?:' "$log" | tail -n 1)
  [[ $summary =~ ([0-9]+)\ tests?\ pass ]] && good=${BASH_REMATCH[1]}
  while [[ $summary =~ ([0-9]+)\ fail(.*) ]]; do
    bad=$((bad + BASH_REMATCH[1])) summary=${BASH_REMATCH[2]}
  done
  [[ $result == passed && $good == 0 ]] && good=1
  [[ $result == FAILED && $bad == 0 ]] && bad=1

  printf '%d %d %-6s %5d s  %s\n' "$good" "$bad" "$result" $((SECONDS - start)) "$name" >>"$scratch/results"
}

# Usage: together FUNCTION FUNCTION
# Runs the steps of both at once, and shows those of the second afterwards. In a
# pipeline, unlike in the background, they hear Ctrl-C.
together() {
  # shellcheck disable=SC2260 # Nothing is meant to pass through the pipe.
  "$2" >"$scratch/second" | "$1"
  local codes=${PIPESTATUS[*]}
  cat "$scratch/second" && rm "$scratch/second"
  [[ $codes == "0 0" ]] || exit
}

finish() {
  # If the script itself broke off, steps are missing.
  local failed=$(($? != 0)) passed=0 good bad line
  [[ ! -e $scratch/second ]] || cat "$scratch/second"
  echo
  while read -r good bad line; do
    echo "$line"
    passed=$((passed + good)) failed=$((failed + bad))
  done <"$scratch/results"
  rm -rf "$scratch"
  echo "$passed passed, $failed failed"
  exit $((failed > 0))
}
trap finish EXIT
trap 'exit 1' INT TERM
