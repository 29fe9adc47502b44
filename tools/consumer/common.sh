# shellcheck shell=bash
# Sourced by each check in this folder. Makes the release archive, $archive, unless
# the check was given one, and enters a consumer's workspace outside the checkout,
# which the check completes with a WORKSPACE or a MODULE.bazel. All of it is
# removed when the check ends.
set -euo pipefail

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
root=$(readlink -f "$here/../..")
scratch=$(mktemp -d)
archive=$scratch/weft.tar.gz
log=$scratch/log

bazel() { "$root/tools/bazel" "$@"; }

# Stops the server of the workspace in the current folder, and deletes its outputs.
expunge() { bazel clean --expunge >/dev/null 2>&1; }
trap '[[ $PWD != "$scratch"/* ]] || expunge || true; rm -rf "$scratch"' EXIT

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Usage: enter NAME
# Moves to a new workspace. A real consumer needs none of its flags.
enter() {
  mkdir "$scratch/$1"
  cd "$scratch/$1"
  cat >.bazelrc <<'END'
common --repository_disable_download --color=no --curses=no --show_progress_rate_limit=30
# The server lives too briefly to gain from Java's optimising compiler.
startup --host_jvm_args=-XX:TieredStopAtLevel=1
# The default from Bazel 8.
common --incompatible_disallow_empty_glob
test --nosandbox_default_allow_network --nocache_test_results --test_output=errors
END
  cp "$here/consumer.BUILD" BUILD.bazel
  cp "$here"/*.cc .
}

# Writes a WORKSPACE that takes Weft from the archive.
write_workspace() {
  cat >WORKSPACE <<EOF
load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")

http_archive(
    name = "weft",
    sha256 = "$(sha256sum <"$archive" | cut -d ' ' -f 1)",
    strip_prefix = "weft",
    urls = ["file://$archive"],
)

load("@weft//third_party:repositories.bzl", "weft_repositories")

weft_repositories()
EOF
  # Downloads are forbidden, and even a file:// URL counts as one.
  echo "common --distdir=$scratch" >>.bazelrc
}

# Halves the time to compile Weft. as_module.sh does without, as consumers do.
# The checks that call this share their objects through the disk cache.
precompile_headers() { echo "build --cxxopt=-std=c++20 --@weft//tools/build:precompiled_headers" >>.bazelrc; }

# Saves time without precompiled headers.
compile_less() {
  cat >>.bazelrc <<'END'
# It only takes declarations away: see tools/build/precompiled_header.bzl.
build --copt=-D_GLIBCXX_CHRONO_IO_H
# Kernels for one instruction set. from_archive.sh compiles them for all.
build --copt=-DHWY_COMPILE_ONLY_STATIC
END
}

# Usage: passes ARGUMENT...
# `bazel test` must pass, and nothing may warn on the way.
passes() {
  bazel test "$@" 2>&1 | tee "$log"
  ! grep -E 'warning:|^(WARNING|DEBUG):' "$log" | grep -v 'Build options\? .* changed' ||
    fail "the build gave the warnings above"
}

# Usage: fails_with TEXT ARGUMENT...
fails_with() {
  if bazel "${@:2}" >"$log" 2>&1 || ! grep -qF -- "$1" "$log"; then
    cat "$log"
    fail "bazel ${*:2} should fail with: $1"
  fi
  echo "Refused as it should be: bazel ${*:2}"
}

# Usage: not_fetched REPOSITORY...
not_fetched() {
  local external name
  external=$(bazel info output_base)/external
  [[ -d $external/bazel_tools ]] || fail "$external is not where repositories are"
  for name in "$@"; do
    ! compgen -G "$external/*$name" || fail "$name was fetched"
  done
}

# Usage: depends TARGET ON [FLAG...]
depends() {
  [[ $(bazel cquery "${@:3}" "somepath($1, $2)") ]] || fail "$1 does not depend on $2"
}

# Usage: linked_abseil PROGRAM
# Prints the year and month of each Abseil that the program would link.
linked_abseil() {
  bazel aquery "mnemonic(CppLink, $1)" | grep -oE 'libabsl_status\.so\.[0-9]+' | cut -d . -f 3 | sort -u
}

if (($#)); then
  cp "$1" "$archive"
else
  (cd "$root" && bazel build --config=ci //:archive && cp bazel-bin/weft.tar.gz "$archive")
fi
cd "$root"
