"""An archive of programs that run wherever it is unpacked."""

def _bundle_impl(ctx):
    archive = ctx.actions.declare_file(ctx.attr.folder + ".tar.gz")
    programs = [each[DefaultInfo].files_to_run.executable for each in ctx.attr.programs]
    top = [ctx.file._license] + ctx.files.files
    ctx.actions.run(
        executable = ctx.file._script,
        arguments = [file.path for file in [archive, ctx.file._pack, ctx.file._patchelf] + top] +
                    ["--"] + [file.path for file in programs] +
                    ["--"] + [file.path for file in ctx.files.notices],
        inputs = depset(
            [ctx.file._pack, ctx.file._patchelf] + top + ctx.files.notices,
            transitive = [each[DefaultInfo].default_runfiles.files for each in ctx.attr.programs],
        ),
        outputs = [archive],
        mnemonic = "Bundle",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([archive]))]

bundle = rule(
    implementation = _bundle_impl,
    doc = "Makes <folder>.tar.gz, with bin/, the shared libraries in lib/, and their licences.",
    attrs = {
        "folder": attr.string(mandatory = True),
        "programs": attr.label_list(mandatory = True),
        "_license": attr.label(default = "//:LICENSE", allow_single_file = True),
        "notices": attr.label(default = "//third_party:licenses", doc = "With a NOTICE*.txt that names each library."),
        "files": attr.label_list(allow_files = True, doc = "They go beside bin/."),
        "_pack": attr.label(default = ":pack.sh", allow_single_file = True),
        "_patchelf": attr.label(default = "@patchelf//:env/bin/patchelf", allow_single_file = True),
        "_script": attr.label(default = ":bundle.sh", allow_single_file = True),
    },
)
