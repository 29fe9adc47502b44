"""The macros that every target in Weft is declared with."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load(":cuda.bzl", _cuda_library = "cuda_library")
load(":sh_test.bzl", _weft_sh_test = "weft_sh_test")

# The target_compatible_with of each target that needs --config=cuda. The macros
# below tag such a target "cuda", by which CI finds it.
CUDA_ONLY = select({
    Label("//third_party:cuda_enabled"): [],
    "//conditions:default": [Label("//third_party:needs_with_cuda_flag")],
})

# For code that is mostly assertion macros, which are slow to optimise.
TEST_COPTS = ["-O0", "-U_FORTIFY_SOURCE"]

# For code that only computes a test's data, or what the results should be.
MODEL_COPTS = ["-O2", "-fno-sanitize=all"]

# So that a consumer needs no flag: the public headers take C++17, but the sources
# do not. Weft's own .bazelrc sets it for all code.
_IN_CONSUMER = Label(":defs.bzl").repo_name != ""
_STANDARD = ["-std=c++20"] if _IN_CONSUMER else []

# With it, those sources still link with an Abseil that was compiled as C++17.
_ABSEIL_OPTIONS = ["-include", "weft/tools/build/abseil_options.h"] if _IN_CONSUMER else []
_ABSEIL_OPTIONS_DEPS = [Label(":abseil_options")] if _IN_CONSUMER else []

def _tagged(kwargs):
    tags = kwargs.get("tags", [])
    if kwargs.get("target_compatible_with") != CUDA_ONLY or "cuda" in tags:
        return kwargs
    return kwargs | {"tags": tags + ["cuda"]}

def _include_prefix():
    return ("weft/" + native.package_name()).rstrip("/")

def _copts(extra):
    # A fused multiply-add rounds differently, and results must not depend on
    # which instructions the compiler was allowed.
    return _STANDARD + ["-ffp-contract=off"] + select({
        Label(":strict"): ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers"],
        "//conditions:default": [],
    }) + extra

def _compiled(copts, kwargs, deps_attribute = "deps"):
    """Returns a C++ target's attributes, with the precompiled header that fits its copts, if one does."""
    header = "library_header" if not copts else "test_header" if copts == TEST_COPTS else None
    if header:
        label = Label(":" + header)
        precompiled = "$(GENDIR)/{0}/{1}/{1}.h.gch".format((label.workspace_root + "/" + label.package).lstrip("/"), header)
        copts = copts + _if_precompiled(
            gcc = ["-include", header + ".h", "-fpch-deps", "-Winvalid-pch", "-Wno-error=invalid-pch"],
            clang = ["-include-pch", precompiled, "-Xclang", "-module-file-deps"],
        )
        kwargs = kwargs | {deps_attribute: kwargs.get(deps_attribute, []) + _if_precompiled(gcc = [label], clang = [label])}
    return _tagged(kwargs | {
        "copts": _copts(copts) + _ABSEIL_OPTIONS,
        deps_attribute: kwargs.get(deps_attribute, []) + _ABSEIL_OPTIONS_DEPS,
    })

def _if_precompiled(gcc, clang):
    return select({Label(":precompiled_by_gcc"): gcc, Label(":precompiled_by_clang"): clang, "//conditions:default": []})

def weft_cc_library(name, copts = [], linkopts = [], **kwargs):
    """A library whose headers are included as "weft/<package>/<file>"."""
    cc_library(
        name = name,

        # It would add an -I to every dependent, even with no header to find there.
        include_prefix = _include_prefix() if "hdrs" in kwargs else None,
        linkopts = ["-pthread"] + linkopts,
        linkstatic = True,
        **_compiled(copts, kwargs, "implementation_deps")
    )

def cuda_library(name, copts = [], nvcc_opts = [], deps = [], **kwargs):
    """Like weft_cc_library, but of .cu sources, and always CUDA_ONLY."""
    _cuda_library(
        name = name,
        copts = _copts(copts),
        include_prefix = _include_prefix(),
        # --fmad=false is the device's -ffp-contract=off.
        nvcc_opts = ["--fmad=false", "--expt-relaxed-constexpr"] + select({
            Label(":strict"): ["--Werror=all-warnings"],
            "//conditions:default": [],
        }) + _ABSEIL_OPTIONS + nvcc_opts,
        deps = deps + _ABSEIL_OPTIONS_DEPS,
        **_tagged(kwargs | {"target_compatible_with": CUDA_ONLY})
    )

def weft_cc_binary(name, copts = [], **kwargs):
    """A program."""
    cc_binary(name = name, **_compiled(copts, kwargs))

def weft_sh_test(name, **kwargs):
    """Like sh_test: `srcs` is one executable script, and `args` and `env` expand $(rootpath) of `data`."""
    _weft_sh_test(name = name, **_tagged(kwargs))

def weft_cc_test_cases(name, **kwargs):
    """GoogleTest cases, which run in each test that depends on them."""
    weft_cc_library(name = name, testonly = True, copts = TEST_COPTS, alwayslink = True, **kwargs)

def weft_cc_test(name, srcs = None, deps = [], copts = [], size = "medium", **kwargs):
    """A GoogleTest program, from <name>.cc unless srcs says otherwise."""
    cc_test(
        name = name,
        srcs = [name + ".cc"] if srcs == None else srcs,
        linkstatic = True,
        size = size,
        **_compiled(TEST_COPTS + copts, kwargs | {"deps": deps + ["@googletest//:gtest_main"]})
    )

def weft_cc_benchmark(name, srcs = None, deps = [], **kwargs):
    """A Google Benchmark program, from <name>.cc unless srcs says otherwise.

    `bazel run` measures. `bazel test` runs each case once, and fails if a case
    reports an error.
    """
    weft_cc_binary(
        name = name,
        testonly = True,
        srcs = srcs or [name + ".cc"],
        deps = deps + ["@google_benchmark//:benchmark_main"],
        **kwargs
    )
    weft_sh_test(
        name = name + "_test",
        srcs = [Label(":run_briefly.sh")],
        args = ["$(rootpath :{})".format(name)],
        data = [name],
        tags = ["benchmark", "nosan"],
        target_compatible_with = kwargs.get("target_compatible_with", []),
    )
