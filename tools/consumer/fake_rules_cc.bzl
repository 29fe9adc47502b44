"""A fake of rules_cc's defs.bzl, for a Bazel that has no C++ rules of its own.

It compiles with $CC as C++17 by default, as rules_cc does, and links every object.
A program finds its shared libraries only from its runfiles folder.
"""

CcInfo = provider(doc = "What a library gives its users.", fields = ["headers", "flags", "code", "linkopts"])

# Only loaded.
cc_common = None

def _merge(field, own, deps):
    return depset(own, transitive = [getattr(dep[CcInfo], field) for dep in deps])

def _headers(ctx):
    """Returns the target's public headers, and the flags that find them."""
    headers = ctx.files.hdrs + ctx.files.textual_hdrs
    roots = [ctx.label.workspace_root or ".", ctx.bin_dir.path + "/" + ctx.label.workspace_root]
    flags = ["-iquote" + root for root in roots] + ["-D" + name for name in ctx.attr.defines]
    flags += ["-isystem{}/{}/{}".format(root, ctx.label.package, folder) for root in roots for folder in ctx.attr.includes]
    if not ctx.attr.include_prefix:
        return headers, flags

    folder, links = "_includes/" + ctx.label.name, []
    for header in headers:
        name = header.owner.name if header.is_source else header.basename
        links.append(ctx.actions.declare_file("/".join([folder, ctx.attr.include_prefix, name])))
        ctx.actions.symlink(output = links[-1], target_file = header)
    return headers + links, flags + ["-I{}/{}/{}".format(roots[1], ctx.label.package, folder)]

def _run_compiler(ctx, mnemonic, arguments, inputs, output):
    ctx.actions.run_shell(
        command = 'exec "$CC" "$@"',
        arguments = arguments + ["-o", output.path],
        inputs = inputs,
        outputs = [output],
        mnemonic = mnemonic,
        use_default_shell_env = True,
    )

def _compile(ctx):
    headers, flags = _headers(ctx)
    deps = ctx.attr.deps + ctx.attr.implementation_deps
    arguments = ["-std=c++17"] + _merge("flags", flags, deps).to_list() + ctx.fragments.cpp.copts + ctx.attr.copts
    arguments += ["-D" + name for name in ctx.attr.local_defines]
    code = [file for file in ctx.files.srcs if ".so" in file.basename]
    for source in ctx.files.srcs:
        if source.extension == "cc":
            code.append(ctx.actions.declare_file("_objects/{}/{}.o".format(ctx.label.name, source.owner.name)))
            inputs = _merge("headers", headers + ctx.files.srcs, deps)
            _run_compiler(ctx, "FakeCompile", arguments + ["-c", source.path], inputs, code[-1])
    return CcInfo(
        headers = _merge("headers", headers, ctx.attr.deps),
        flags = _merge("flags", flags, ctx.attr.deps),
        code = _merge("code", code, deps),
        linkopts = _merge("linkopts", ctx.attr.linkopts, deps),
    )

def _library_impl(ctx):
    info = _compile(ctx)
    return [info, DefaultInfo(files = info.code)]

def _binary_impl(ctx):
    info = _compile(ctx)
    code = info.code.to_list()
    libraries = [file for file in code if file.extension != "o"]
    folders = depset(["-Wl,-rpath," + file.short_path.rpartition("/")[0] for file in libraries])
    arguments = ["-Wl,--no-as-needed"] + [file.path for file in code] + folders.to_list() + info.linkopts.to_list()
    program = ctx.actions.declare_file(ctx.label.name)
    _run_compiler(ctx, "FakeLink", arguments + ["-lstdc++", "-lm"], code, program)
    return [DefaultInfo(executable = program, runfiles = ctx.runfiles(libraries + ctx.files.data))]

_ATTRIBUTES = {name: attr.label_list(allow_files = True) for name in ["data", "hdrs", "srcs", "textual_hdrs"]} | {
    name: attr.string_list()
    for name in ["copts", "defines", "includes", "linkopts", "local_defines"]
} | {
    "additional_linker_inputs": attr.label_list(allow_files = True),
    "alwayslink": attr.bool(),
    "deps": attr.label_list(providers = [CcInfo]),
    "implementation_deps": attr.label_list(providers = [CcInfo]),
    "include_prefix": attr.string(),
    "linkshared": attr.bool(),
    "linkstatic": attr.bool(),
}

cc_library = rule(implementation = _library_impl, attrs = _ATTRIBUTES, fragments = ["cpp"])
cc_binary = rule(implementation = _binary_impl, attrs = _ATTRIBUTES, fragments = ["cpp"], executable = True)
cc_test = rule(implementation = _binary_impl, attrs = _ATTRIBUTES | {"env": attr.string_dict()}, fragments = ["cpp"], test = True)
