load("@rules_cc//cc:defs.bzl", "cc_library")
load("@weft//tools:weft_test.bzl", "weft_test")

# Weft's headers must pass a consumer's own warnings.
COPTS = [
    "-Wall",
    "-Wextra",
    "-Wpedantic",
    "-Wshadow",
    "-Wconversion",
    "-Werror",
]

[
    weft_test(
        name = name,
        srcs = ["all_reduce_test.cc"],
        clusters = [
            1,
            3,
        ],
        copts = COPTS,
        ranks = 4,
        relay = relay,
        deps = [
            "@googletest//:gtest_main",
            "@weft",
        ],
    )
    for name, relay in [
        ("all_reduce_test", False),
        ("relay_test", True),
    ]
]

weft_test(
    name = "failing_test",
    srcs = ["failing_test.cc"],
    ranks = 3,
    deps = ["@googletest//:gtest_main"],
)

# For checks that ask what Weft depends on, and compile nothing.
cc_library(
    name = "own_library",
    visibility = ["//visibility:public"],
)
