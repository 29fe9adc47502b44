# shellcheck shell=bash
# Sourced by a CI script: defines `step`, and reports when the script ends.
#
#   step "name" command argument...
#
# A failed step does not stop the later ones. In the closing line each Bazel
# test counts once for each step that runs it; a step without tests counts as
# one, and so does a failure that no test accounts for.

passed=0 failed=0 report=()
log=$(mktemp)

step() {
  local name=$1 start=$SECONDS result=passed summary good=0 bad=0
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

  passed=$((passed + good)) failed=$((failed + bad))
  report+=("$(printf '%-6s %5d s  %s' "$result" $((SECONDS - start)) "$name")")
}

finish() {
  # The script itself broke off, so steps are missing.
  (($? == 0)) || failed=$((failed + 1))
  rm -f "$log"
  printf '%s\n' "" "${report[@]}" "$passed passed, $failed failed"
  exit $((failed > 0))
}
trap finish EXIT
trap 'exit 1' INT TERM
