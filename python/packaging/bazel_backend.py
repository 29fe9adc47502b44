"""The build backend that pip calls. It has Bazel build //python:wheel for the Python that
runs pip, and for the PyTorch that is installed there.

pip install . --config-settings bazel=--config=cuda
"""

import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

Settings = dict[str, str | list[str]] | None


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    """Leaves no Bazel server running, and nothing in the checkout."""
    given = (config_settings or {}).get("bazel", [])
    flags = shlex.split(given if isinstance(given, str) else " ".join(given))
    with tempfile.TemporaryDirectory() as scratch:
        bazel = ["tools/bazel", "--batch", f"--output_base={scratch}/base"]
        flags += [f"--symlink_prefix={scratch}/bazel-", f"--repo_env=WEFT_PYTHON={sys.executable}"]
        subprocess.run([*bazel, "build", "//python:wheel", *flags], check=True)
        (wheel,) = Path(scratch).glob("bazel-bin/python/*.whl")
        shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


class UnsupportedOperation(Exception):
    """What PEP 517 has a backend raise if it makes no source distribution."""


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    raise UnsupportedOperation("Weft's source archive is //:archive, which pip can install")
