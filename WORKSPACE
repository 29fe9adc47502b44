workspace(name = "weft")

load("//third_party:repositories.bzl", "weft_repositories")

weft_repositories()
