"""A rule that has the compiler parse the common third-party headers once, instead of for each source."""

load("@rules_cc//cc:action_names.bzl", "ACTION_NAMES")
load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")

# libstdc++'s <chrono> brings <format> to print durations, which Weft leaves to
# Abseil. That is a second's work for each source, even when precompiled.
_WITHOUT_CHRONO_IO = "#define _GLIBCXX_CHRONO_IO_H\n"

# -MD records the headers that it read, and -fpch-deps hands them to Bazel for each user.
_GCC_FLAGS = ["-MD", "-MF", "/dev/null"]
CLANG_FLAGS = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"]

def header_text(includes):
    """Returns the text of a header that is to be precompiled."""
    return _WITHOUT_CHRONO_IO + "".join(["#include <{}>\n".format(name) for name in includes])

def _precompiled_header_impl(ctx):
    toolchain = find_cc_toolchain(ctx)
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    header = ctx.actions.declare_file("{0}/{0}.h".format(ctx.label.name))
    ctx.actions.write(header, header_text(ctx.attr.includes))
    files = [header, _compile(ctx, toolchain, context, header)]
    own = cc_common.create_compilation_context(headers = depset(files), quote_includes = depset([header.dirname]))
    return [
        CcInfo(compilation_context = cc_common.merge_compilation_contexts(compilation_contexts = [own, context])),
        DefaultInfo(files = depset(files)),
    ]

def _compile(ctx, toolchain, context, header):
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain, requested_features = ctx.features)
    action = {"action_name": ACTION_NAMES.cpp_compile, "feature_configuration": features}
    output = ctx.actions.declare_file(header.basename + ".gch", sibling = header)
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        include_directories = context.includes,
        output_file = output.path,
        preprocessor_defines = context.defines,
        source_file = header.path,
        system_include_directories = context.system_includes,
        use_pic = True,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts,
    )
    flags = CLANG_FLAGS if toolchain.compiler == "clang" else _GCC_FLAGS
    ctx.actions.run(
        executable = cc_common.get_tool_for_action(**action),
        arguments = ["-xc++-header"] + flags +
                    cc_common.get_memory_inefficient_command_line(variables = variables, **action),
        inputs = depset([header], transitive = [context.headers, toolchain.all_files]),
        outputs = [output],
        env = {"PWD": "/proc/self/cwd"},
        mnemonic = "PrecompileHeader",
        progress_message = "Precompiling %{label}",
        use_default_shell_env = True,
    )
    return output

precompiled_header = rule(
    implementation = _precompiled_header_impl,
    doc = "Offers <name>.h, for -include. It brings the headers of `deps`, and none of their code.",
    attrs = {
        "copts": attr.string_list(doc = "Those of its users: GCC ignores a header that was compiled with others."),
        "deps": attr.label_list(providers = [CcInfo]),
        "includes": attr.string_list(doc = "The headers to precompile."),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)
