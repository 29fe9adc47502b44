workspace(name = "weft")

load("//third_party:repositories.bzl", "weft_repositories")

weft_repositories()

# For work on Weft itself, so not among the repositories that consumers declare.
load("//third_party:lint_tools.bzl", "lint_tools_repository")

lint_tools_repository()
