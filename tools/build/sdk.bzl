"""Libraries that are written against a vendor's SDK."""

load(":defs.bzl", "weft_cc_library")

# The names in //third_party:with_<name>.
VENDORS = ["rccl", "hccl", "bkcl", "cncl"]

# A fake has an SDK's symbols, so no program may link both.
WITHOUT_SDKS = select({
    Label("//third_party:{}_enabled".format(name)): [Label("//third_party:needs_no_vendor_flag")]
    for name in VENDORS
} | {"//conditions:default": []})

def if_built_with(lists):
    """Joins the lists of the vendors whose flags are set.

    Args:
      lists: a list for "cuda" and for each name in VENDORS, or for some of them.

    Returns:
      A configurable list.
    """
    joined = []
    for name, items in lists.items():
        joined += select({Label("//third_party:{}_enabled".format(name)): items, "//conditions:default": []})
    return joined

def weft_cc_sdk_library(name, sdk, fake_deps, **kwargs):
    """A public library on `sdk`, and for tests the same as <name>_on_fake.

    Args:
      name: the library's name.
      sdk: the vendor's headers and libraries.
      fake_deps: the deps of :fake, which is the package's fake.cc and the headers in fake/.
      **kwargs: as for weft_cc_library.
    """
    weft_cc_library(
        name = name,
        implementation_deps = [sdk],
        visibility = ["//visibility:public"],
        **kwargs
    )
    weft_cc_library(
        name = name + "_on_fake",
        testonly = True,
        implementation_deps = [":fake"],
        target_compatible_with = WITHOUT_SDKS,
        visibility = ["//:__subpackages__"],
        **kwargs
    )
    weft_cc_library(
        name = "fake",
        testonly = True,
        srcs = ["fake.cc"],
        hdrs = native.glob(["fake/**"], allow_empty = True),
        includes = ["fake"],
        visibility = ["//:__subpackages__"],
        deps = fake_deps,
    )
