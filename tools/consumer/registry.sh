# shellcheck shell=bash disable=SC2154 # common.sh sets $root and $scratch.
# Sourced after common.sh. Makes $registry, which stands in for the central one:
# it has each module at the version that Weft's MODULE.bazel asks for, under the
# same labels, but filled with the prebuilt libraries of a WORKSPACE build.

asked_version() { sed -nE "s/^bazel_dep\(name = \"$1\", version = \"(.*)\"\)/\1/p" "$root/MODULE.bazel"; }

registry=$scratch/registry
uses_rules_cc="bazel_dep(name = \"rules_cc\", version = \"$(asked_version rules_cc)\")"
uses_platforms='bazel_dep(name = "platforms", version = "0.0.9")'
# shellcheck disable=SC2034 # It is for the sourcing script.
uses_googletest='bazel_dep(name = "googletest", version = "1.17.0.bcr.2")'

# Usage: publish NAME VERSION [FOLDER [LINE...]]
# Adds a module with a copy of the folder, and the lines in its MODULE.bazel.
publish() {
  local entry=$registry/modules/$1/$2 source=$registry/sources/$1-$2
  rm -rf "$source"
  mkdir -p "$entry" "$source"
  [[ -z ${3:-} ]] || cp -R "$3/." "$source"
  rm -f "$source/MODULE.bazel"
  printf '%s\n' "module(name = \"$1\", version = \"$2\")" "${@:4}" | tee "$entry/MODULE.bazel" >"$source/MODULE.bazel"
  echo "{\"type\": \"local_path\", \"path\": \"$source\"}" >"$entry/source.json"
}

# Usage: publish_modules_of INSTALL_BASE
# Adds the modules that a Bazel asks for itself. A C++ build reads only a few.
publish_modules_of() {
  local name version
  while read -r name version; do
    case $name in
      platforms)
        publish "$name" "$version" "$1/platforms" \
          'use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")'
        ;;
      rules_python | rules_shell) publish "$name" "$version" "$scratch/$name" ;;
      abseil-cpp) publish "$name" "$version" "$registry/sources/abseil-cpp-20260526.0" "$uses_rules_cc" ;;
      *) publish "$name" "$version" ;;
    esac
  done < <(sed -nE 's/^bazel_dep\(name = "([^"]+)", version = "([^"]+)".*/\1 \2/p' "$1/embedded_tools/MODULE.bazel")
}

# Makes the current workspace take its modules from the registry.
use_registry() {
  cat >>.bazelrc <<EOF
common --noenable_workspace --lockfile_mode=off --registry=file://$registry --distdir=$scratch
EOF
}

# Usage: write_module [LINE...]
# Writes a MODULE.bazel that takes Weft from the archive.
write_module() {
  cat >MODULE.bazel <<EOF
bazel_dep(name = "weft")
archive_override(
    module_name = "weft",
    integrity = "sha256-$(sha256sum <"$archive" | head -c 64 | tr a-f A-F | basenc --base16 --decode | base64)",
    strip_prefix = "weft",
    urls = ["file://$archive"],
)
EOF
  printf '%s\n' "$@" >>MODULE.bazel
}

enter prebuilt
cat >WORKSPACE <<EOF
local_repository(name = "weft", path = "$root")

load("@weft//third_party:abseil.bzl", "abseil_repository")
load("@weft//third_party:repositories.bzl", "weft_repositories")

abseil_repository(name = "oldest_abseil", pins = "@weft//third_party:pins/oldest_abseil.txt")

weft_repositories()
EOF
bazel query 'set(@abseil-cpp//:all @oldest_abseil//:all @asio//:all @dlpack//:all @googletest//:all @highway//:all
  @nlohmann_json//:all @rules_python//python:all)' >/dev/null
external=$(bazel info output_base)/external
install_base=$(bazel info install_base)

publish abseil-cpp "$(asked_version abseil-cpp)" "$external/oldest_abseil" "$uses_rules_cc"
publish abseil-cpp 20260526.0 "$external/abseil-cpp" "$uses_rules_cc"
# Built from source, it chooses its types by the C++ standard. This library is what C++17 gives.
sed -i -E 's/^(#define ABSL_OPTION_USE_STD_SOURCE_LOCATION) 0$/\1 2/' \
  "$registry/sources/abseil-cpp-20260526.0/env/include/absl/base/options.h"
publish googletest 1.17.0.bcr.2 "$external/googletest" "$uses_rules_cc"
for name in asio dlpack highway nlohmann_json; do
  publish "$name" "$(asked_version "$name")" "$external/$name" "$uses_rules_cc"
done
publish rules_cc "$(asked_version rules_cc)" "$external/rules_cc" "$uses_platforms"

cp -R "$external/rules_python/." "$scratch/rules_python"
publish_modules_of "$install_base"
publish platforms 0.0.7 # Asked for by @local_config_platform, and never selected.
echo '{}' >"$registry/bazel_registry.json"

expunge
cd "$root" || exit
