"""Tests that run a program under MPI's own launcher."""

load("//tools/build:defs.bzl", "weft_sh_test")

def mpi_test(name, program, processes, args = [], tags = [], **kwargs):
    """Runs `program args` in that many processes, under //third_party:mpiexec."""
    weft_sh_test(
        name = name,
        srcs = ["//testing/harness:mpiexec.sh"],
        args = [
            "$(rootpath //third_party:mpiexec)",
            "-n {}".format(processes),
            "$(rootpath {})".format(program),
        ] + args,
        data = [program, "//third_party:mpiexec"],
        # MPI is not instrumented, and synchronises in ways that TSan cannot see.
        tags = tags + ["mpi", "notsan"],
        **kwargs
    )
