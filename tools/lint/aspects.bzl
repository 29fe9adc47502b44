"""Aspects that give Weft's C++ sources to clang's tools."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")

_TOOLCHAIN = "@bazel_tools//tools/cpp:toolchain_type"

def _files(ctx, *attributes):
    return [file for name in attributes for file in getattr(ctx.rule.files, name, []) if file.is_source]

def _sources(ctx):
    return [file for file in _files(ctx, "srcs") if file.extension == "cc"]

def _deps(ctx):
    return getattr(ctx.rule.attr, "deps", []) + getattr(ctx.rule.attr, "implementation_deps", [])

def _compilation(target, ctx):
    """Returns the flags with which clang parses a target, and the headers it may read."""
    context = cc_common.merge_compilation_contexts(compilation_contexts = [
        each[CcInfo].compilation_context
        for each in [target] + _deps(ctx)
        if CcInfo in each
    ])
    flags = ["-xc++", "-std=c++20", "-nostdlibinc", "-Wall", "-Wextra", "-Wthread-safety", "-Wno-missing-field-initializers"]
    flags += ["-D" + name for name in context.defines.to_list() + getattr(ctx.rule.attr, "local_defines", [])]
    flags += [flag for flag in getattr(ctx.rule.attr, "copts", []) if flag.startswith("-D")]
    flags += ["-I" + path for path in context.includes.to_list()]
    flags += ["-iquote" + path for path in context.quote_includes.to_list()]
    flags += ["-isystem" + path for path in context.system_includes.to_list()]

    # The build's own standard libraries, without GCC's intrinsics: clang has its own.
    for path in ctx.toolchains[_TOOLCHAIN].cc.built_in_include_directories:
        if "/c++" in path:
            flags.append("-isystem" + path)
        elif "/gcc/" not in path:
            flags.append("-idirafter" + path)
    return flags, context.headers

def _is_cc(ctx):
    return ctx.rule.kind in ["cc_binary", "cc_library", "cc_test"]

def _check(ctx, name, mnemonic, script, arguments, inputs):
    """Runs a script whose first argument is a file to create if it passes."""
    passed = ctx.actions.declare_file("{}.lint/{}".format(ctx.label.name, name))
    ctx.actions.run(
        executable = script,
        arguments = [passed.path] + arguments,
        inputs = inputs,
        outputs = [passed],
        mnemonic = mnemonic,
        progress_message = "Linting %{label}: " + name,
        use_default_shell_env = True,
    )
    return passed

def _lint_impl(target, ctx):
    # clang-tidy gets none of a cuda_library's sources, but its deps are checked.
    if not _is_cc(ctx) and ctx.rule.kind != "cuda_library":
        return []
    flags, headers = _compilation(target, ctx)
    results = [
        _check(
            ctx,
            name = source.short_path,
            mnemonic = "ClangTidy",
            script = ctx.file._clang_tidy_script,
            arguments = [ctx.file._clang_tidy.path, "--config-file=" + ctx.file._config.path, source.path, "--"] + flags,
            inputs = depset([source, ctx.file._clang_tidy, ctx.file._config], transitive = [headers]),
        )
        for source in _sources(ctx)
    ]

    files = _files(ctx, "srcs", "hdrs", "textual_hdrs")
    labels = ["{}:{}".format(dep.label.package, dep.label.name) for dep in _deps(ctx)]
    if files:
        results.append(_check(
            ctx,
            name = "abseil_deps",
            mnemonic = "AbseilDeps",
            script = ctx.file._abseil_deps_script,
            arguments = ["//{}:{}".format(ctx.label.package, ctx.label.name), " ".join(labels)] + [file.path for file in files],
            inputs = files,
        ))
    return [OutputGroupInfo(lint = depset(results))]

lint = aspect(
    implementation = _lint_impl,
    doc = "Runs clang-tidy on each source and the headers it includes, and checks Abseil deps.",
    attrs = {
        "_abseil_deps_script": attr.label(default = ":abseil_deps.sh", allow_single_file = True),
        "_clang_tidy": attr.label(default = "@lint_tools//:env/bin/clang-tidy", allow_single_file = True),
        "_clang_tidy_script": attr.label(default = ":clang_tidy.sh", allow_single_file = True),
        "_config": attr.label(default = ":clang_tidy.yaml", allow_single_file = True),
    },
    toolchains = [_TOOLCHAIN],
)

def _compile_commands_impl(target, ctx):
    if not _is_cc(ctx):
        return []
    flags, headers = _compilation(target, ctx)
    entries = ctx.actions.declare_file(ctx.label.name + ".compile_commands")
    ctx.actions.write(entries, "".join([
        json.encode({"arguments": ["clang"] + flags + [file.path], "directory": "@ROOT@", "file": file.path}) + "\n"
        for file in _sources(ctx) + _files(ctx, "hdrs")
    ]))
    return [OutputGroupInfo(compile_commands = depset([entries], transitive = [headers]))]

compile_commands = aspect(
    implementation = _compile_commands_impl,
    doc = "Writes a target's entries for compile_commands.json, one a line.",
    toolchains = [_TOOLCHAIN],
)
