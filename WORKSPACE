workspace(name = "weft")

load("//third_party:repositories.bzl", "weft_repositories")

weft_repositories()

# For work on Weft itself, so not among the repositories that consumers declare.
load("//third_party:lint_tools.bzl", "lint_tools_repository")

lint_tools_repository()

load("//third_party:conda.bzl", "conda_repository")

conda_repository(
    name = "pytorch",
    advice = "Only the wheel, its tests, the test under torchrun and the comparisons with PyTorch need it.",
    build_file = "//third_party:pytorch.BUILD",
    packages = ["pytorch-cpu=2.13.0"],
    with_dependencies = True,
)

conda_repository(
    name = "intel_mpi",
    advice = "Only //tools:compare needs it, under --config=intel_mpi.",
    build_file = "//third_party:intel_mpi.BUILD",
    packages = ["impi_rt=2021.17.0"],
)

load("//third_party:debian.bzl", "debian_repository")

debian_repository(
    name = "hip_headers",
    advice = "Only the tests on a fake for HIP need it.",
    build_file = "//third_party:hip_headers.BUILD",
    packages = ["libamdhip64-dev=5.2.3-8"],
)

load("//third_party:python.bzl", "python_repository")

python_repository(
    name = "weft_python",
    default_interpreter = "@pytorch//:env/bin/python",
)

load("//tools/release:repositories.bzl", "release_repositories")

release_repositories()
