#!/usr/bin/env bash
# Usage: pack.sh ARCHIVE TAR_ARGUMENT...
# Writes a .tar.gz whose bytes do not depend on who made it, or when.
set -euo pipefail
tar --create --format=gnu --sort=name --mtime=2000-01-01T00:00Z --owner=0 --group=0 --numeric-owner \
  --mode=u+w,go=rX "${@:2}" | gzip --no-name >"$1"
