"""Runs the tests that four ranks take together, under any launcher."""

import io
import os
import sys
import unittest

import torch.distributed as dist
from collectives import Collectives, Errors, Groups, Messages, Order, Tensors, Works  # noqa: F401
from experts import Experts, Layers  # noqa: F401
from tracing import Tracing  # noqa: F401
from training import Training  # noqa: F401

import weft

if __name__ == "__main__":
    dist.init_process_group("weft")
    assert weft.__file__.startswith(sys.prefix), "this is not the installed wheel"
    assert dist.get_world_size() == 4
    assert weft.backend_name().startswith(os.environ["EXPECTED_BACKEND"])
    assert os.environ["LOCAL_RANK"] == str(dist.get_rank())

    # After one rank's failure the others would be out of step.
    log = sys.stderr if dist.get_rank() == 0 else io.StringIO()
    runner = unittest.TextTestRunner(log, verbosity=2, failfast=True)
    result = unittest.main(testRunner=runner, exit=False).result
    if not result.wasSuccessful() or not result.testsRun:
        sys.exit(1 if log is sys.stderr else log.getvalue())
    # Like most scripts, this one ends without destroying its groups.
