"""Aspects that give Weft's C++ sources to clang's tools."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("//tools/build:precompiled_header.bzl", "CLANG_FLAGS", "header_text")

_TOOLCHAIN = "@bazel_tools//tools/cpp:toolchain_type"

_CLANG = attr.label(default = "@lint_tools//:env/bin/clang-22", allow_single_file = True)

def _files(ctx, *attributes):
    return [file for name in attributes for file in getattr(ctx.rule.files, name, []) if file.is_source]

def _sources(ctx):
    return [file for file in _files(ctx, "srcs") if file.extension == "cc"]

def _deps(ctx):
    return getattr(ctx.rule.attr, "deps", []) + getattr(ctx.rule.attr, "implementation_deps", [])

def _compilation(target, ctx):
    """Returns the flags with which clang parses a target, and the headers it may read."""
    flags, headers = _compilation_against([target] + _deps(ctx), ctx)
    flags += ["-D" + name for name in getattr(ctx.rule.attr, "local_defines", [])]
    return flags + [flag for flag in getattr(ctx.rule.attr, "copts", []) if flag.startswith("-D")], headers

def _compilation_against(targets, ctx):
    context = cc_common.merge_compilation_contexts(compilation_contexts = [
        each[CcInfo].compilation_context
        for each in targets
        if CcInfo in each
    ])
    flags = ["-xc++", "-std=c++20", "-nostdlibinc", "-Wall", "-Wextra", "-Wthread-safety", "-Wno-missing-field-initializers"]
    flags += ["-D" + name for name in context.defines.to_list()]
    flags += ["-I" + path for path in context.includes.to_list()]
    flags += ["-iquote" + path for path in context.quote_includes.to_list()]
    flags += ["-isystem" + path for path in context.system_includes.to_list()]

    # The build's own standard libraries, without GCC's intrinsics: clang has its own.
    for path in ctx.toolchains[_TOOLCHAIN].cc.built_in_include_directories:
        if "/c++" in path:
            flags.append("-isystem" + path)
        elif "/gcc/" not in path:
            flags.append("-idirafter" + path)

    # Nothing here should wait for GCC to precompile a header.
    return flags, depset([file for file in context.headers.to_list() if file.extension != "gch"])

def _clang_header_impl(ctx):
    flags, headers = _compilation_against(ctx.attr.deps, ctx)
    source = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.write(source, header_text(ctx.attr.includes))
    output = ctx.actions.declare_file(ctx.label.name + ".pch")
    ctx.actions.run(
        executable = ctx.file._clang,
        # clang-tidy walks all that a header holds, and reports nothing in these.
        arguments = flags + CLANG_FLAGS + ["-Xclang", "-skip-function-bodies", "-xc++-header", source.path, "-o", output.path],
        inputs = depset([source], transitive = [headers]),
        outputs = [output],
        # It records absolute paths, and each of its users has another sandbox.
        env = {"PWD": "/proc/self/cwd"},
        mnemonic = "PrecompileHeader",
        progress_message = "Precompiling %{label}",
    )
    return [DefaultInfo(files = depset([output]), runfiles = ctx.runfiles([source, output], transitive_files = headers))]

clang_header = rule(
    implementation = _clang_header_impl,
    doc = "Precompiles headers for clang-tidy. Its runfiles are what a user reads.",
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "includes": attr.string_list(),
        "_clang": _CLANG,
    },
    toolchains = [_TOOLCHAIN],
)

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
    # A flag's target may be another project's.
    if target.label.repo_name:
        return []

    # clang-tidy gets none of a cuda_library's sources, but its deps are checked.
    if not _is_cc(ctx) and ctx.rule.kind != "cuda_library":
        return []
    flags, headers = _compilation(target, ctx)
    is_test = any([flag.startswith("-isystem") and "googletest" in flag for flag in flags])
    precompiled = (ctx.attr._test_header if is_test else ctx.attr._library_header)[DefaultInfo]
    tools = [ctx.file._clang_tidy, ctx.file._clang, ctx.file._config] + precompiled.files.to_list()
    results = [
        _check(
            ctx,
            name = source.short_path,
            mnemonic = "ClangTidy",
            script = ctx.file._clang_tidy_script,
            arguments = [file.path for file in tools + [source]] + flags,
            inputs = depset(tools + [source], transitive = [headers, precompiled.default_runfiles.files]),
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
        "_clang": _CLANG,
        "_clang_tidy": attr.label(default = "@lint_tools//:env/bin/clang-tidy", allow_single_file = True),
        "_clang_tidy_script": attr.label(default = ":clang_tidy.sh", allow_single_file = True),
        "_config": attr.label(default = ":clang_tidy.yaml", allow_single_file = True),
        "_library_header": attr.label(default = ":library_header"),
        "_test_header": attr.label(default = ":test_header"),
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
