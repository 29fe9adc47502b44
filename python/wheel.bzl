"""A wheel of one package, with one extension and the libraries that it loads."""

load("//third_party:python.bzl", "TargetPythonInfo")

def _wheel_impl(ctx):
    target = ctx.attr._target[TargetPythonInfo]
    output = ctx.actions.declare_file("weft-{}-{}-linux_x86_64.whl".format(ctx.attr.version, target.tag))
    arguments = ctx.actions.args()
    arguments.add("-I", ctx.file._script)
    arguments.add("--output", output)
    arguments.add("--project", ctx.file.project)
    arguments.add("--extension", ctx.file.extension)
    arguments.add("--torch-version", target.torch_version)
    arguments.add("--patchelf", ctx.file._patchelf)
    arguments.add_all("--sources", ctx.files.srcs)
    arguments.add_all("--licenses", ctx.files.notices)
    ctx.actions.run(
        executable = ctx.file._python,
        arguments = [arguments],
        inputs = depset(
            [ctx.file._script, ctx.file._patchelf, ctx.file.project, ctx.file.extension] + ctx.files.srcs + ctx.files.notices,
            transitive = [ctx.attr.extension[DefaultInfo].default_runfiles.files],
        ),
        outputs = [output],
        mnemonic = "Wheel",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([output]))]

wheel = rule(
    implementation = _wheel_impl,
    attrs = {
        "extension": attr.label(allow_single_file = True, mandatory = True),
        "notices": attr.label_list(allow_files = True, doc = "With a NOTICE*.txt that names each library."),
        "project": attr.label(allow_single_file = True, mandatory = True),
        "srcs": attr.label_list(allow_files = True),
        "version": attr.string(mandatory = True),
        "_target": attr.label(default = "@weft_python//:target"),
        "_patchelf": attr.label(default = "@patchelf//:env/bin/patchelf", allow_single_file = True),
        "_python": attr.label(default = "@weft_python//:interpreter", allow_single_file = True),
        "_script": attr.label(default = ":packaging/make_wheel.py", allow_single_file = True),
    },
)
