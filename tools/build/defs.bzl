"""The macros that every target in Weft is declared with."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load(":sh_test.bzl", _weft_sh_test = "weft_sh_test")

weft_sh_test = _weft_sh_test

def _copts(extra):
    # A fused multiply-add rounds differently, and results must not depend on
    # which instructions the compiler was allowed.
    return ["-ffp-contract=off"] + select({
        Label(":strict"): ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers"],
        "//conditions:default": [],
    }) + extra

def weft_cc_library(name, copts = [], linkopts = [], **kwargs):
    """A library whose headers are included as "weft/<package>/<file>"."""
    cc_library(name = name, copts = _copts(copts), include_prefix = ("weft/" + native.package_name()).rstrip("/"), linkopts = ["-pthread"] + linkopts, linkstatic = True, **kwargs)

def weft_cc_binary(name, copts = [], **kwargs):
    """A program."""
    cc_binary(name = name, copts = _copts(copts), **kwargs)

def weft_cc_test(name, srcs = None, deps = [], copts = [], size = "medium", **kwargs):
    """A GoogleTest program, from <name>.cc unless srcs says otherwise."""
    cc_test(
        name = name,
        srcs = [name + ".cc"] if srcs == None else srcs,
        # Tests are mostly assertion macros, which are slow to optimise.
        copts = _copts(["-O0", "-U_FORTIFY_SOURCE"] + copts),
        linkstatic = True,
        size = size,
        deps = deps + ["@googletest//:gtest_main"],
        **kwargs
    )

def weft_cc_benchmark(name, deps = [], **kwargs):
    """A Google Benchmark program, from <name>.cc.

    `bazel run` measures. `bazel test` runs each case once, and fails if a case
    reports an error.
    """
    weft_cc_binary(
        name = name,
        testonly = True,
        srcs = [name + ".cc"],
        deps = deps + ["@google_benchmark//:benchmark_main"],
        **kwargs
    )
    weft_sh_test(
        name = name + "_test",
        srcs = [Label(":run_briefly.sh")],
        args = ["$(rootpath :{})".format(name)],
        data = [name],
        tags = ["benchmark", "nosan"],
    )
