"""A test that is a script.

Bazel 9 has no sh_test of its own, and rules_shell would be one more download
for everyone who loads one of Weft's packages.
"""

def _script_test_impl(ctx):
    script = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = script, target_file = ctx.file.script, is_executable = True)
    runfiles = ctx.runfiles(ctx.files.script + ctx.files.data)
    return [
        DefaultInfo(
            executable = script,
            runfiles = runfiles.merge_all([each[DefaultInfo].default_runfiles for each in ctx.attr.data]),
        ),
        RunEnvironmentInfo(
            environment = {name: ctx.expand_location(value, ctx.attr.data) for name, value in ctx.attr.env.items()},
            inherited_environment = ctx.attr.env_inherit,
        ),
    ]

_script_test = rule(
    implementation = _script_test_impl,
    attrs = {
        "data": attr.label_list(allow_files = True),
        "env": attr.string_dict(),
        "env_inherit": attr.string_list(),
        "script": attr.label(allow_single_file = True, mandatory = True),
    },
    test = True,
)

def weft_sh_test(name, srcs, **kwargs):
    """Like sh_test: `srcs` is one executable script, and `args` and `env` expand $(rootpath) of `data`."""
    (script,) = srcs
    _script_test(name = name, script = script, **kwargs)
