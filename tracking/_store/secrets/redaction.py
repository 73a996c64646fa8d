"""Keeps tokens and passwords out of the store."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ..._support import params
from .. import codec
from . import HIDDEN, digests, find_known, find_named, hide_in_text, hide_in_value, values

MAX_BYTES = 1_000_000
DIGESTS = "_digests"

_ALLOWED = frozenset(
    """
    CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES CUBLAS_WORKSPACE_CONFIG
    PYTORCH_CUDA_ALLOC_CONF OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS NUMBA_NUM_THREADS
    PYTHONHASHSEED CONDA_DEFAULT_ENV VIRTUAL_ENV RANK LOCAL_RANK WORLD_SIZE
    SLURM_JOB_ID SLURM_JOB_NAME SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID SLURM_JOB_PARTITION
    JITTENS_NAME JITTENS_GPU JITTENS_PARAMS TRACKING_JOB
    """.split()  # noqa: SIM905
)
# The secrets that this process has kept out of each run's info, by the run's name.
remembered: dict[str, list[str]] = {}


def _round_trip(record: dict[str, Any], what: str) -> dict[str, Any]:
    """Returns a record as it would read back, so that it holds only the types that are stored."""
    text = codec.dumps(record, what, max_bytes=MAX_BYTES, fields=True)
    return codec.loads(text, {"$fields": values.LabelledTuple.decode})


def hide_foreign_secrets(record: dict[str, Any], secrets: Sequence[str]) -> dict[str, Any]:
    """Returns a record without the secrets of another process, such as an imported run's."""
    return hide_in_value(_round_trip(record, "info"), secrets)


def list_digests(info: Mapping[str, Any]) -> list[str]:
    stored = info.get(DIGESTS)
    return list(filter(digests.is_digest, stored)) if isinstance(stored, list) else []


def remember_secrets(run: str, info: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Notes the secrets that storing `info` over `stored` hides, so that later copies are found.

    This process remembers them all. For other processes, the info that is returned has a digest of
    each generated key. A password has none, since guesses could be checked against it.
    """
    cleaner, earlier = values.Cleaner(()), list_digests(info)
    given = {key: value for key, value in info.items() if not str(key).startswith("_")}
    given["params"] = params.simplify_value(given.get("params"))
    cleaner.clean(_round_trip(given, "info"), stored)
    if cleaner.found:
        remembered[run] = values.list_spellings({*remembered.get(run, ()), *cleaner.found})
    keys = filter(digests.is_unguessable, sorted(cleaner.found - cleaner.passwords))
    new = [key for key in keys if key not in digests.resolve_digests(key, earlier)]
    return info | {DIGESTS: [*earlier, *map(digests.make_digest, new)]} if new else info


def dumps(
    record: dict[str, Any], what: str, stored: dict[str, Any], secrets: Sequence[str] | None = None
) -> bytes:
    """Encodes a run's info or a snapshot's metadata, hiding secrets in what is not yet `stored`.

    A caller that encodes many records may find the known secrets once, and pass them.
    """
    new, secrets = _round_trip(record, what), find_known() if secrets is None else secrets
    # A config may have copied a password to another name.
    secrets = find_named(new, [*secrets, *list_digests(new)])
    for key in filter(lambda key: key.startswith("_"), new):
        # What eelo collects by itself is expected to hold secrets, and gets no warning.
        new[key] = values.Cleaner(secrets).clean(new[key], stored.get(key), key)
        stored = stored | {key: new[key]}
    cleaner = values.Cleaner(secrets)
    new = cleaner.clean(new, stored, what)
    if cleaner.hidden:
        names = ", ".join(map(repr, dict.fromkeys(cleaner.hidden)))
        warnings.warn(f"Stored {HIDDEN} for what looks like a secret in {names}.", stacklevel=4)
    return codec.dumps(new, what, indent=1).encode() + b"\n"


def filter_environment(environ: Mapping[str, str]) -> dict[str, str]:
    secrets = find_known(environ)
    return {name: hide_in_text(environ[name], secrets) for name in sorted(_ALLOWED & set(environ))}
