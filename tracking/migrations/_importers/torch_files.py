"""Loads a file that torch saved, without running any code from it."""

from __future__ import annotations

import argparse
import pickle
import pickletools
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch

_COMMON = ("builtins.", "collections.", "typing.")


class NeedsCodeError(ValueError):
    """A file is whole, but holds more than tensors and plain data."""


def list_plain_types() -> list[Any]:
    """Returns what torch may rebuild besides tensors: arrays of numbers, paths and arguments."""
    makers = [np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]]
    by_name = [
        (maker, f"numpy.{core}.multiarray.{maker.__name__}")  # type: ignore[union-attr]
        for maker in makers
        for core in ("core", "_core")  # NumPy 1 and 2
    ]
    paths = [  # as pure ones, so that any system can make them
        (pure, f"{module}.{prefix}{system}Path")
        for pure, system in ((PurePosixPath, "Posix"), (PureWindowsPath, "Windows"))
        for module in ("pathlib", "pathlib._local")  # the second is Python 3.13's
        for prefix in ("", "Pure")
    ]
    dtypes = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + "efd"}
    allowed = torch.serialization.get_safe_globals()  # leaving the block would withdraw these
    wanted = [*by_name, *paths, *dtypes, np.dtype, np.ndarray, argparse.Namespace]
    return [each for each in wanted if each not in allowed]


def _explain_refusal(path: Path, refusal: Exception) -> str | None:
    """Says why torch refused a file, if the file is whole and holds more than plain data."""
    other = "it holds more than tensors" if isinstance(refusal, pickle.UnpicklingError) else None
    if not zipfile.is_zipfile(path):
        with open(path, "rb") as file, suppress(ValueError):
            # torch's first format: a number, a version, the system, and then the contents.
            for _ in range(4):
                list(pickletools.genops(file))
            return other
        return None
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            return "it is a TorchScript program"
    with suppress(Exception):  # torch cannot list those of a newer pickle protocol
        if classes := torch.serialization.get_unsafe_globals_in_checkpoint(path):
            telling = min(classes, key=lambda name: (name.startswith(_COMMON), name))
            return f"it holds a pickled {telling:.100}"
    return other


def load_safely(path: Path) -> Any:
    """Returns a file's contents. Raises NeedsCodeError, or ValueError if it is damaged."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many kinds for a torn file
        if cause := _explain_refusal(path, error):
            raise NeedsCodeError(cause) from None
        raise ValueError(f"it is damaged ({type(error).__name__})") from None
