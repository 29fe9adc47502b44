#!/usr/bin/env bash
# Runs each case of a Google Benchmark program once. The program exits with 0
# even when a case reports an error, so its output is checked too.
set -euo pipefail
"$@" --benchmark_min_time=1x 2>&1 | tee "$TEST_TMPDIR/output"
! grep -q "ERROR OCCURRED" "$TEST_TMPDIR/output"
