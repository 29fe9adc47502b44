"""The macro for the extension's libraries."""

load("//tools/build:defs.bzl", "weft_cc_library")

def torch_library(name, **kwargs):
    """A library that needs PyTorch, which `//...` must not fetch."""

    # pybind11 hides its types, and GCC warns of a visible class that holds one.
    weft_cc_library(name = name, copts = ["-fvisibility=hidden"], tags = ["manual"], **kwargs)
