"""Keeps tokens and passwords out of the store."""

from __future__ import annotations

import json
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import codec

MAX_BYTES = 1_000_000
HIDDEN = "[redacted]"
# A shorter secret may well be an ordinary word too, which must not vanish from users' text.
_MIN_LENGTH = 8

_ALLOWED = frozenset(
    """
    CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES CUBLAS_WORKSPACE_CONFIG
    PYTORCH_CUDA_ALLOC_CONF OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS NUMBA_NUM_THREADS
    PYTHONHASHSEED CONDA_DEFAULT_ENV VIRTUAL_ENV RANK LOCAL_RANK WORLD_SIZE
    SLURM_JOB_ID SLURM_JOB_NAME SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID SLURM_JOB_PARTITION
    JITTENS_NAME JITTENS_GPU JITTENS_PARAMS TRACKING_JOB
    """.split()  # noqa: SIM905
)
_SECRET_NAME = re.compile(
    r"(?:^|[^a-z])(?:[a-z]*(?:token|secret|password|passwd|passphrase)|(?:api|access)?key"
    r"|secret_key_base|pass|auth|authorization|credentials?|cookie|dsn|pat|sig|signature)(?:[_-]?\d+)?$",
    re.IGNORECASE,
)
# Names that end like a secret's, but that machine learning uses for other things.
_INNOCENT_NAME = re.compile(
    r"(?:^|[^a-z])(?:(?:pad|eos|bos|unk|sep|cls|mask|stop|start|end|per)[_-]token"
    r"|(?:sort|group|metric|obs|label|text|input|target|cache)[_-]key)$",
    re.IGNORECASE,
)
_SECRET_SHAPE = re.compile(
    r"(?<=://)[^/:\s\"]{0,256}:(?!\d+/)[^\s\"]{1,256}?(?=@[^@/\s]*(?:[/\s\"']|$))"  # user:password@
    r"|(?:(?<=http://)|(?<=https://))[^/\s\"]{1,512}(?=@)"  # a token in the user's place
    r"|(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}"
    r"|glpat-[\w-]{16,}|sk-[\w-]{32,}|xox[abprs]-[\w-]{10,}|AKIA[A-Z0-9]{16}"
    r"|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,})"
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
)
# A param counts as a secret only if its name matches this too: a plain `key` is usually a column.
_SECRET_KEY = re.compile(
    r"token|secret|passw|passphrase|credential|(?:api|access|private).?key", re.I
)
_ASSIGNMENT = re.compile(r"([\w.-]{1,64})[\"']?(?:=|: ?)[\"']?(?=([^\s&\"',;}]+))")
_QUERY = re.compile(r"([?&]([\w.-]{1,64})=)[^\s&\"'\\]+")


def _is_secret(name: str) -> bool:
    """Tells whether a variable, option or key is named like a secret."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return bool(_SECRET_NAME.search(name)) and not _INNOCENT_NAME.search(name)


def _in_arguments(argv: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yields the position and value of each secret in `--token x`, `--token=x` or `token=x`."""
    for i, word in enumerate(argv):
        name, equals, value = word.partition("=")
        flag = argv[i - 1] if i else ""
        if re.fullmatch(r"-[\w.-]+", flag) and _is_secret(flag) and not word.startswith("--"):
            yield i, word
        elif equals and value and re.fullmatch(r"[\w.+-]+", name) and _is_secret(name):
            yield i, value
        else:
            yield from ((i, m[2]) for m in _ASSIGNMENT.finditer(word) if _is_secret(m[1]))


def known(environ: Mapping[str, str] | None = None) -> list[str]:
    """Returns the secrets in an environment and in this process's arguments, longest first."""
    environ = os.environ if environ is None else environ
    values = {value for name, value in environ.items() if _is_secret(name)}
    values.update(value for _, value in _in_arguments(sys.orig_argv))
    values.update(value for _, value in _in_arguments(sys.argv))
    values = {value for value in values if len(value) >= _MIN_LENGTH}
    escaped = {spell(value)[1:-1] for value in values for spell in (repr, json.dumps)}
    return sorted(values | escaped, key=len, reverse=True)


def scrub(text: str, secrets: Sequence[str]) -> str:
    """Hides the given secrets in `text`, and anything shaped like a token or a URL's password."""
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    text = _QUERY.sub(lambda m: m[1] + HIDDEN if _is_secret(m[2]) else m[0], text)
    return _SECRET_SHAPE.sub(HIDDEN, text)


def _cleaned(value: Any, stored: Any, key: str, secrets: Sequence[str], hidden: list[str]) -> Any:
    """Returns a JSON value with secrets hidden, except in the parts that equal `stored`'s.

    `key` is the name that the value is under. The key of each changed string is added to `hidden`.
    """
    if value == stored:
        return value
    if isinstance(value, dict):
        old = stored if isinstance(stored, dict) else {}
        return {k: _cleaned(v, old.get(k), k, secrets, hidden) for k, v in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, None, key, secrets, hidden) for item in value]
    if not isinstance(value, str):
        return value
    named = _SECRET_KEY.search(key) and _is_secret(key) and len(value) >= _MIN_LENGTH
    clean = HIDDEN if named else scrub(value, secrets)
    if clean != value:
        hidden.append(key)
    return clean


def scrubbed(record: dict[str, Any], secrets: Sequence[str]) -> dict[str, Any]:
    """Returns a record without the secrets of another process, such as an imported run's."""
    plain = json.loads(codec.dumps(record, "info", max_bytes=MAX_BYTES))
    return codec.loads(json.dumps(_cleaned(plain, None, "", secrets, [])))


def dumps(
    record: dict[str, Any], what: str, stored: dict[str, Any], secrets: Sequence[str] | None = None
) -> bytes:
    """Encodes a run's info or a snapshot's metadata, hiding secrets in what is not yet `stored`.

    A caller that encodes many records may find the `known` secrets once, and pass them.
    """
    new = json.loads(codec.dumps(record, what, max_bytes=MAX_BYTES))
    old, secrets = json.loads(codec.dumps(stored, what)), known() if secrets is None else secrets
    hidden: list[str] = []
    for key, value in new.items():
        # What eelo collects by itself is expected to hold secrets, and gets no warning.
        new[key] = _cleaned(value, old.get(key), key, secrets, [] if key[:1] == "_" else hidden)
    if hidden:
        names = ", ".join(map(repr, dict.fromkeys(hidden)))
        warnings.warn(f"Stored {HIDDEN} for what looks like a secret in {names}.", stacklevel=4)
    return json.dumps(new, indent=1).encode() + b"\n"


def command(argv: Sequence[str]) -> list[str]:
    """Returns a command line with the values of secret options hidden."""
    words = list(argv)
    for i, value in _in_arguments(argv):
        words[i] = words[i].replace(value, HIDDEN) if value else words[i]
    return words


def allowed(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment variables that may be recorded, with any secrets in them hidden."""
    secrets = known(environ)
    return {name: scrub(environ[name], secrets) for name in sorted(_ALLOWED & set(environ))}
