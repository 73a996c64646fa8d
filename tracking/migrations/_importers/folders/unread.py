"""Names the files that look like checkpoints, logs or configs, and that no run has read."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from pathlib import Path

from ..._reports import Problem
from . import names

CHECKPOINT = (
    "it looks like a checkpoint, and was not read; if torch saved it, name it with --checkpoints, "
    "or else save its network as ONNX"
)
TABLE = "it looks like a log, and was not read; if it is CSV or JSON Lines, name it with --logs"
LOG = (
    "it is a log of a kind that eelo does not read; export it as CSV or JSON Lines, and name that "
    "with --logs"
)
SETTINGS = "it looks like a config, and was not read; name it with --configs"
OTHER_SETTINGS = (
    "it is a config of a kind that eelo does not read; save it as JSON or YAML, or give its params "
    "with -p"
)
OUTPUT = "it is what the run printed, or a copy of its code, and neither is imported"

_MAX_NAMES = 10  # with one suffix and one reason, that each get a line
_NO_RUNS_OWN = re.compile(
    r"(hydra|overrides|(conda-)?environment|conda|python_env|(docker-)?compose|mkdocs)\.ya?ml|pyproject\.toml"
    r"|setup\.cfg|(tox|pytest|mypy|desktop)\.ini|wandb-\w+\.json|debug(-\w+)?\.log|.*\.index\.json"
)
_LOG_WORD = r"(.*[^a-z])?(logs?|metrics?|history|progress|results?|stats|scalars|loss(es)?)"
_CONFIG_WORD = (
    r"(.*[^a-z])?(config(uration)?|cfg|(h|hyper)?param(eter)?s|args|arguments|settings|options|opts"
    r"|flags|variant)"
)
_FORMS = {
    r"cout\.txt|output\.log|.+_[0-9a-f]{32}\.py": OUTPUT,
    r"(.*[^a-z])?(config|cfg|args|hparams)\.(bin|pkl|pickle)"
    r"|.+\.(toml|ini|cfg|gin)": OTHER_SETTINGS,
    rf"{_LOG_WORD}\.(np[yz]|pkl|pickle|h5)|.+\.parquet"
    r"|.*(tfevents.*|\.csv|\.jsonl)\.(gz|bz2|xz|zst)": LOG,
    rf".+\.(csv|tsv|jsonl|ndjson|log)|{_LOG_WORD}([^a-z].*)?\.(json|txt)": TABLE,
    rf".+\.ya?ml|{_CONFIG_WORD}([^a-z].*)?\.(json|txt)": SETTINGS,
    r".+\.(np[yz]|msgpack|pkl|pickle|joblib|h5|hdf5|keras|pb|tflite|bin|(\w+_)?model|weights|params"
    r"|nnue|flax|eqx|pdparams|gguf|t7|pt2|jit|torchscript|chkpt|checkpoint|data-\d+-of-\d+"
    r"|(pt|pth|ckpt|onnx|bin|pb)\.(gz|bz2|xz|zst))|_checkpoint_metadata"
    r"|(checkpoint|ckpt|model)[_-]+\d+": CHECKPOINT,
}


def explain_file(path: Path) -> str | None:
    """Returns why a file of no kind that is read deserves a line, or None if it does not."""
    name = path.name.lower()
    if _NO_RUNS_OWN.fullmatch(name):
        return None
    return next((reason for form, reason in _FORMS.items() if re.fullmatch(form, name)), None)


def explain_unused(path: Path, kind: str, is_beside_run: bool) -> str:
    """Returns why no run has a file of a kind that is read."""
    if kind == names.IGNORED:
        return "it was not read, as its name is not that of weights; name it with --checkpoints"
    if not is_beside_run and names.is_config(path):
        return (
            "it was not read, as it is beside no run's checkpoints or logs; if it is that of the "
            "run above it, name it with --configs"
        )
    option = "--configs" if kind == names.CONFIG else "--logs"
    return (
        "it was not read, as its folder has several runs and its path names none of them; give it "
        f"to one with --checkpoints GLOB {option} GLOB, or to all with {option} GLOB"
    )


def list_problems(reasons: dict[Path, str]) -> list[Problem]:
    """Returns a problem for each name. Names that differ only in their numbers share one."""
    forms = {path: re.sub(r"\d+", "#", path.name) for path in reasons}
    distinct = {(reason, path.suffix, forms[path]) for path, reason in reasons.items()}
    counts = Counter((reason, suffix) for reason, suffix, _ in distinct)
    alike = defaultdict[tuple[str, str], list[Path]](list)
    for path, reason in reasons.items():
        few = counts[reason, path.suffix] <= _MAX_NAMES
        alike[reason, forms[path] if few else path.suffix].append(path)
    return [
        Problem(first, reason + (f" ({len(rest):,} more like it, to {rest[-1]})" if rest else ""))
        for (reason, _), (first, *rest) in alike.items()
    ]
