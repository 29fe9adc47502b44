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
    pins = "//third_party:pins/pytorch.txt",
)

conda_repository(
    name = "intel_mpi",
    advice = "Only //tools:compare needs it, under --config=intel_mpi.",
    build_file = "//third_party:intel_mpi.BUILD",
    pins = "//third_party:pins/intel_mpi.txt",
)

load("//third_party:python.bzl", "python_repository")

python_repository(
    name = "weft_python",
    default_interpreter = "@pytorch//:env/bin/python",
)

load("//tools/release:repositories.bzl", "release_repositories")

release_repositories()
