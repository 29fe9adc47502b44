"""Loads the extension, which fits only the PyTorch that it was built against."""

import importlib
from pathlib import Path

import torch

_BUILT_FOR = Path(__file__).with_name("torch_version.txt").read_text()
_ADVICE = (
    "Build Weft again in this environment: in its checkout, run "
    "`pip install --force-reinstall --no-deps --no-cache-dir .`"
)

if torch.__version__.partition("+")[0] != _BUILT_FOR:
    raise ImportError(
        f"this wheel of Weft was built for PyTorch {_BUILT_FOR}, but PyTorch {torch.__version__} "
        f"is installed. {_ADVICE}"
    )
try:
    importlib.import_module("weft._native")
except ImportError as error:
    raise ImportError(
        f"this wheel of Weft does not load ({error}). It may have been built for another build of "
        f"PyTorch {_BUILT_FOR}. {_ADVICE}"
    ) from error
