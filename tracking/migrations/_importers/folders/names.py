"""What the names of files and folders say: a file's kind, a checkpoint's step, and its series."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._log_readers import FORMATS

TORCH, ONNX, CONFIG = "torch", "onnx", "config"
IGNORED = "ignored"  # a checkpoint by its suffix, but an optimizer or the like by its name
LOGS = tuple(FORMATS)
_Numbers = dict[str, re.Match[str]]  # where a name has each of its counters

_KINDS = {
    **{kind: form.pattern for kind, form in FORMATS.items()},
    CONFIG: r"((train|training|run|model|experiment)[_-])?"
    r"(config|cfg|hparams|hyperparameters|params|args)\.(json|ya?ml)",
    ONNX: r".+\.onnx",
    TORCH: r".+\.(pt|pth|pth?\.tar|ckpt|safetensors|distcp|zip)|(pytorch|adapter)_model.*\.bin",
}
_SUFFIX = re.compile(r"\.pth?\.tar$|(-v\d+)?\.ckpt$|\.\w+$")  # Lightning adds -v1 to a taken name
SHARD = re.compile(r"-(\d+)-of-(\d+)(?=\.\w+$)")
RANK = re.compile(r"(?<![a-z])(rank|shard)[_-]?\d+|^__\d+_\d+(?=\.distcp$|$)", re.IGNORECASE)

_SAVES = "checkpoint checkpoints ckpt ckpts chkpt snapshot snapshots save saves saved weights"
SAVES = frozenset(f"{_SAVES} model models net nets network networks".split())
_COPIES = frozenset({"best", "last", "latest", "final", "current"})
_STORES = (
    "log logs logdir tb tensorboard events summary summaries metrics csv lightning wandb files "
    "runs output outputs results temp tmp dir onnx export exports pytorch hydra config configs"
)
# Words that say what a folder or a file holds, and not which run it belongs to.
_ROLES = SAVES | _COPIES | frozenset(_STORES.split())
_NOT_WEIGHTS = re.compile(
    r"(?<![a-z])(?<!and.)(?<!with.)"
    r"(optim|optimi[sz]ers?|schedulers?|scaler|rng|random_states?|examples|replay|buffer|dataset"
    r"|pytorch_variables)(?![a-z]|=|[_-](adam|sgd|rms|lion|muon))"
)

_UNIT = r"(?:[km]|e\+?0?[3-9])(?![a-z])"
_NUMBER = (
    rf"(?<!\d)(?<![^a-z]\.)(\d{{1,3}}(?:,\d{{3}}){{1,5}}|\d{{1,18}}(?:\.\d+(?={_UNIT}))?)"
    rf"({_UNIT})?(?!\.?\d)"
)
_COUNTERS = {
    "step": r"(?:global|train|time|env)?[_-]?steps?",
    "iteration": r"iter(?:ation)?s?|itr?|updates?|gen(?:eration)?",
    "epoch": r"epochs?|ep|episodes?",
}
_DATE = re.compile(r"(?<!\d)20\d\d([_-]?)[01]\d\1[0-3]\d([_t -]\d\d[_:-]?\d\d([_:-]?\d\d)?)?(?!\d)")
_SEED = re.compile(r"(?:seed|fold|trial)[=_-]?\d+|player[=_-]?\d(?!\d)")
_MINUS_ONE = re.compile(r"(?<=[-_=])-1(?=$|\.[a-z])")  # OpenSpiel's name for the newest
_SCORE = (
    r"(?:(?:val|valid|eval|test|train|mean|avg|win|top\d)-?)*(?:acc|accuracy|loss|elo|rating|reward"
    r"|rew|return|score|rate|wr|win|auc|f1|err|error|mse|mae|ppl|val)"
)
# Words for the one agent of a folder, which say no more of it than `model` does.
_ANY_AGENT = frozenset({"agent", "policy", "rl", "my", "trained", "state", "dict", "params"})
_INITIAL = re.compile(r"(?<![a-z])(init|initial|untrained)(?![a-z])")
_HEX = re.compile(r"(?<![a-z\d])[a-f\d]{6,}(?:(?:-[a-f\d]{4}){3}-[a-f\d]{12})?(?![a-z\d])")
# What may be `100_000`. The first branch passes over a number that is never in the thousands.
_GROUPED = re.compile(
    r"(?:epochs?|gen|generation|seed)[=_-]?\d+|(?:(?<![a-z\d])(?<!\d\.)|steps?|iter|ckpt)"
    r"([1-9]\d{0,2}(?:_\d{3})+)(?!\.?\d)"
)


def classify_file(path: Path, pattern: str) -> str | None:
    """Returns the kind of file that a name suggests, or None for one that is not imported.

    The user's glob of checkpoints can name another suffix, or a word that would be ignored.
    """
    name = path.name.lower()
    found = next((kind for kind, form in _KINDS.items() if re.fullmatch(form, name)), None)
    if not found and re.search(r"\.\w+$", pattern) and path.match(pattern):
        found = TORCH
    if found in (TORCH, ONNX) and _is_ignored(name):
        return found if _is_ignored(pattern) and path.match(pattern) else IGNORED
    return found


def is_config(path: Path) -> bool:
    """Tells whether a file is read as a config without being named."""
    return bool(re.fullmatch(_KINDS[CONFIG], path.name.lower()))


def split_words(name: str) -> list[str]:
    """Splits a name at punctuation, other than a decimal point."""
    return re.findall(r"(?:[^\W_]|(?<=\d)\.(?=\d))+", _MINUS_ONE.sub("latest", name.lower()))


def list_own_words(name: str) -> tuple[str, ...]:
    """Returns the words of a name that may tell one run from another: `a` of `a_logs`."""
    return tuple(word for word in split_words(name) if word not in _ROLES)


def make_sort_key(path: Path) -> list[Any]:
    """A sort key that puts `9` before `10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def is_not_weights(name: str) -> bool:
    """Tells whether a file's name or a checkpoint's key is that of an optimizer or the like."""
    return bool(_NOT_WEIGHTS.search(name.lower()))


def _is_ignored(name: str) -> bool:
    rest = re.sub(r"temp(=|[_-]\d+\.\d)", "", name.lower())  # a temperature
    return is_not_weights(name) or not {"temp", "tmp"}.isdisjoint(split_words(rest))


def is_copy(name: str) -> bool:
    return not _COPIES.isdisjoint(split_words(name))


def _parse_count(number: re.Match[str]) -> int:
    if number.re is _INITIAL:
        return 0
    digits, unit = number[1].replace(",", ""), number[2] or "0"
    scale: int = 10 ** int({"k": "3", "m": "6"}.get(unit, unit[-1]))
    return round(float(digits) * scale) if "." in digits else int(digits) * scale


def _join_thousands(stems: dict[str, str]) -> dict[str, str]:
    """Writes `100_000` as `100,000`, where the names show that it is not two numbers.

    It follows `step`, or ends in `_000` in some name. And it does not count up in ones, as the
    padded numbers of `run_1_000` and `run_1_001` do.
    """
    alike = defaultdict[str, dict[str, re.Match[str]]](dict)
    for name, stem in stems.items():
        if number := next((m for m in _GROUPED.finditer(stem) if m[1]), None):
            alike[re.sub(r"\d+", "#", stem[: number.start(1)])][name] = number
    joined = dict(stems)
    for before, numbers in alike.items():
        values = {int(number[1]) for number in numbers.values()}
        likely = re.search(r"steps?[=_-]?$", before) or any(v % 1000 == 0 for v in values)
        if likely and not any(value + 1 in values for value in values):
            for name, m in numbers.items():
                joined[name] = f"{m.string[: m.start(1)]}{int(m[1]):,}{m.string[m.end(1) :]}"
    return joined


def _blank_ids(stems: dict[str, str]) -> dict[str, str]:
    """Blanks seeds and hashes. A hash of digits alone is known by those in its place elsewhere."""

    def place(word: re.Match[str]) -> tuple[int, int, int]:
        before = word.string[: word.start()]
        return len(split_words(before)), len(word[0]), len(split_words(word.string))

    found = (word for stem in stems.values() for word in _HEX.finditer(stem))
    hashes = {place(word) for word in found if re.search(r"\d[a-f]", word[0])}

    def blank(word: re.Match[str]) -> str:
        return " " * len(word[0]) if word.re is _SEED or place(word) in hashes else word[0]

    return {name: _SEED.sub(blank, _HEX.sub(blank, stem)) for name, stem in stems.items()}


def _find_labelled_counters(text: str) -> _Numbers:
    """Finds the numbers that say what they count, as in `epoch=3-step=100` or `100_steps`."""
    found = {}
    for counter, label in _COUNTERS.items():
        before = re.search(rf"(?<![a-z])(?:{label})[=_ .-]?{_NUMBER}", text)
        if number := before or re.search(rf"{_NUMBER}[_-]?(?:{label})(?![a-z])", text):
            found[counter] = number
    return found


def parse_folder_counters(folder: Path) -> dict[str, int]:
    """Returns the counters in a name such as `checkpoint-100` or `epoch_3`, if that is all it has.

    A number alone counts only in a folder such as `checkpoints`, as Hydra numbers its jobs.
    """
    text = _INITIAL.sub("0", _MINUS_ONE.sub("latest", folder.name.lower()).removesuffix(".ckpt"))
    text = _join_thousands({text: text})[text]
    found = _find_labelled_counters(text)
    if not found and (number := re.search(_NUMBER, text)):
        rest = split_words(text.replace(number[0], " ")) or split_words(folder.parent.name)[-1:]
        found = {"number": number} if rest and set(rest) <= set(_SAVES.split()) else {}
    for number in found.values():
        text = text.replace(number[0], " ")
    return {} if list_own_words(text) else {key: _parse_count(n) for key, n in found.items()}


@dataclass(frozen=True)
class Name:
    """What a checkpoint's name says."""

    counters: dict[str, int]  # any of `step`, `iteration` and `epoch`, or an unlabelled `number`
    series: str  # what is left to tell it from other networks in its folder, such as `actor`
    copy: bool  # whether it is called `best`, `last`, `init` or the like
    tail: str  # the words after its step that `series` leaves out, other than scores and hashes
    date: str  # the digits of its date and time, if it has them

    def identify_agent(self, folder: Path) -> str:
        """Returns `series` less any score, or "" for a name such as `agent` or `Pong_1/Pong`."""
        bare = rf"|(?:^|-){_SCORE}(?=-|$)" if self.copy else ""
        lone = r"|^\d+\.\d+(?=-|$)" if self.copy or self.counters else ""
        rest = split_words(_drop_scores(self.series, bare + lone))
        is_zoos = re.fullmatch(r".+_\d+", folder.name) and rest == split_words(folder.name)[:-1]
        return "" if is_zoos or _ANY_AGENT.issuperset(rest) else "-".join(rest)


def _drop_scores(series: str, also: str = "") -> str:
    return re.sub(rf"(?:^|-){_SCORE}-?\d[\d.]*(?=-|$){also}", "", series).strip("-")


def _pick_unlabelled_step(stems: list[str]) -> list[_Numbers]:
    """Picks the number that is the step, in names that differ only in their numbers."""
    rows = [list(re.finditer(_NUMBER, stem)) for stem in stems]

    def merit(i: int) -> tuple[int, bool, int]:
        values = len({row[i][0] for row in rows})
        glued = re.search(r"[a-z]*$", stems[0][: rows[0][i].start()])
        apart = glued is not None and glued[0] in ("", *SAVES)  # unlike the 18 of `resnet18`
        return values if values > 1 or apart else 0, apart, -i if values > 1 else i

    best = max(range(min(map(len, rows))), key=merit, default=None)
    return [{"number": row[best]} if best is not None and merit(best)[0] else {} for row in rows]


def _read_name(name: str, stem: str, plain: str, numbers: _Numbers) -> Name:
    """`plain` is `stem` with its seeds and hashes blanked."""
    spans = [number.span() for number in numbers.values()] or [(len(stem), len(stem))]
    before, after = stem[: min(spans)[0]], stem[max(spans)[1] :]
    rest = plain[max(end for _, end in spans) :]
    # A number after the step is a score, as in `100-val_loss=0.3`, unless it is a seed.
    kept = _SEED.findall(after) if re.search(r"\d", after) else [after]
    return Name(
        {counter: _parse_count(number) for counter, number in numbers.items()},
        "-".join(list_own_words(" ".join([before, *kept]))),
        is_copy(stem) or any(number.re is _INITIAL for number in numbers.values()),
        _drop_scores("-".join(list_own_words(rest))) if re.search(r"\d", rest) else "",
        re.sub(r"\D", "", date[0]) if (date := _DATE.search(name.lower())) else "",
    )


def parse(file_names: Iterable[str]) -> dict[str, Name]:
    """Reads the names of one run's checkpoints, which together show which number is the step."""
    wholes = {name: SHARD.sub("", _MINUS_ONE.sub("latest", name.lower())) for name in file_names}
    stems = {name: _DATE.sub("", RANK.sub("", _SUFFIX.sub("", wholes[name]))) for name in wholes}
    stems = _join_thousands(stems)
    numbers = {name: _find_labelled_counters(stem) for name, stem in stems.items()}
    alike, plain = defaultdict(list), _blank_ids(stems)
    for name, stem in plain.items():
        if not numbers[name]:
            alike[re.sub(rf"{_NUMBER}|\d+", "#", " ".join(stem.split()))].append(name)
    for group in alike.values():
        picked = _pick_unlabelled_step([plain[name] for name in group])
        for name, found in zip(group, picked, strict=True):
            numbers[name], number = found, found.get("number")
            word = _INITIAL.search(stems[name])  # as in `net_64_init`, but not `zero_init_100`
            if word and (not number or (len(group) == 1 and number.end() <= word.start())):
                numbers[name] = {"step": word}
    return {name: _read_name(name, stems[name], plain[name], numbers[name]) for name in stems}
