"""The repositories that //:archive and //tools:dist need."""

load("//third_party:conda.bzl", "conda_repository")

def _run(ctx, *command):
    result = ctx.execute(command, working_directory = str(ctx.workspace_root))
    if result.return_code:
        fail("//:archive needs a git checkout and GNU tar. {} failed:\n{}".format(command[0], result.stderr))
    return result.stdout

# A glob stops at each package's edge, but a repository rule can watch any file.
def _source_archive_impl(ctx):
    root = ctx.workspace_root
    ctx.watch(_run(ctx, "git", "rev-parse", "--path-format=absolute", "--git-path", "index").strip())
    files = _run(ctx, "git", "-c", "core.quotePath=false", "ls-files").splitlines()
    for file in files:
        ctx.watch(root.get_child(file))
    ctx.file("files", "".join([file + "\n" for file in files if root.get_child(file).exists]))
    _run(ctx, ctx.path(ctx.attr._pack), ctx.path("weft.tar.gz"), "--transform=s,^,weft/,S", "--files-from", ctx.path("files"))
    ctx.file("BUILD.bazel", 'exports_files(["weft.tar.gz"])\n')

_source_archive = repository_rule(
    implementation = _source_archive_impl,
    doc = "Packs the files that git tracks, as they are in the working tree.",
    attrs = {"_pack": attr.label(default = ":pack.sh")},
)

def release_repositories():
    _source_archive(name = "weft_sources")
    conda_repository(
        name = "patchelf",
        advice = "Only //tools:dist, //tools:gpu_bundle and //python:wheel need it.",
        build_file = Label("//third_party:patchelf.BUILD"),
        pins = Label("//third_party:pins/patchelf.txt"),
    )
