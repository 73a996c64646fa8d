"""Hides secrets in text: those that are known, and those that have a secret's shape or name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from .digests import resolve_digests
from .labels import find_endings, find_literal_values, find_named_values
from .names import HIDDEN, TEMPLATE, is_directory, is_secret_option, is_wordy
from .tables import find_in_rows

# The rest of a service's token, by how it starts.
TOKENS = {
    "hf_": r"[A-Za-z0-9]{20,}",
    **{f"gh{kind}_": r"[A-Za-z0-9]{20,}" for kind in "pousr"},
    "github_pat_": r"\w{20,}",
    "glpat-": r"[\w-]{16,}",
    "sk-": r"[\w-]{32,}",
    "sk_live_": r"\w{20,}",
    "gsk_": r"[A-Za-z0-9]{40,}",
    "xox": r"[abprs]-[\w-]{10,}",
    "AKIA": r"[A-Z0-9]{16}(?![A-Za-z0-9+/])",
    "AIza": r"[\w-]{35}(?![\w+/-])",
    "wandb_v1_": r"\w{40,}",
    "pypi-AgE": r"[\w-]{40,}",
    "eyJ": r"[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,}",
}
_BOM = "\ufeff"
_URL_END = r"""[^\s"'\\<>)`]"""
# Each pattern comes after text that it cannot match without, which is far quicker to look for.
# Its group is the secret.
_SHAPES = [
    (hint, re.compile(pattern, re.ASCII))
    for hint, pattern in [
        (
            "PRIVATE KEY",
            r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:\\[rn]|\s)+"
            r"((?=[\w:+/ ,-]{20})(?:(?!-----END)(?:[\w:+/=,\s-]|\\[rn/]))+)",
        ),
        ("@", r"://([^/:\s\"]{0,256}:(?!\d+/)[^\s\"]{1,256}?)(?=@[^@/\s]*(?:[/\s\"']|$))"),
        ("@", r"https?://([^/\s\"]{1,512})(?=@)"),  # a token in the user's place
        *(
            (start, rf"({start}(?:(?<![A-Za-z0-9]{start})|(?<=\\n{start})){rest})")
            for start, rest in TOKENS.items()
        ),
        ("Bearer ", r"Bearer ([\w.~+/=-]{8,})"),
        ("curl ", r"curl [^\n]{0,200}?(?<= )(?:-u|--user) [\"']?[^\s:]+:([^\s\"']{8,})"),
        ("sshpass ", r"sshpass -p ?[\"']?([^\s\"']{8,})"),
        (".login(", r"\.login\([^,()\n]{1,100}, ?[\"']([^\s\"']{8,})[\"']"),
        ("wandb login", r"wandb login(?: --\w+)* ([\w-]{32,})"),
        ("api.telegram.org", r"api\.telegram\.org/bot(\d+:[\w-]{20,})"),
        ("</", r"(?i)<(?:[\w-]*(?:password|secret|api[_-]?key))>([^<\s]{8,})</"),
    ]
]
_WEBHOOK = re.compile(
    rf"https?://(?:(?:hooks?\.|[\w.-]*webhook)[\w.:-]*|{_URL_END}{{1,200}}?/(?:web)?hooks?)/"
    rf"({_URL_END}+)"
)
_QUERY = re.compile(r"[?&]([\w.-]{1,64})=([^\s&\"'\\]+)")
_EXAMPLE = re.compile(r"(?i)[^:]*:(?:my|your)?_?(?:pass(?:w(?:or)?d)?|pwd|secret|token|\W+|.{1,4})")
_RECORD = re.compile(r"(\S+Z [A-Z]+ [^\s:]*: |)(.*(?:\n\t.*)*)")
_HINTS = (*dict.fromkeys(hint for hint, _ in _SHAPES), "hook", "&", "?")


def may_hold_secret(text: str, secrets: Sequence[str]) -> bool:
    """Tells quickly whether text is worth searching."""
    secrets = resolve_digests(text, secrets)
    return any(part in text for part in (*_HINTS, *secrets)) or any(find_endings(text))


def _hide_group(found: re.Match[str], code: bool) -> str:
    """Returns a match with its last group hidden, unless that is only a secret's stand-in."""
    value, start = found[last := found.lastindex or 0], found.start()
    if code:
        login = found.string.startswith("@", found.end()) and ":" in value
        if TEMPLATE.search(value) or (_EXAMPLE.fullmatch(value) if login else is_wordy(value)):
            return found[0]
    elif re.fullmatch(r"(?:[\w.-]*:|\$\{?\w+\}?:)?(?:\$\{[\w.:-]+\}|\$[A-Z_]+)", value):
        return found[0]
    return found[0][: found.start(last) - start] + HIDDEN + found[0][found.end(last) - start :]


def hide_spans(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Hides some parts of a text, which are in order and do not overlap."""
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return HIDDEN.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def hide_in_text(text: str, secrets: Sequence[str], *, code: bool = False) -> str:
    """Hides the given secrets in `text`, and whatever is shaped or named like a secret.

    In `code`, a name's value counts only if it is a literal that looks like a real secret.
    """

    def hide_query(found: re.Match[str]) -> str:
        named = is_secret_option(found[1]) and not is_directory(found[1], found[2])
        return _hide_group(found, code) if named else found[0]

    if text.startswith(_BOM):  # it would hide where the first line starts
        return _BOM + hide_in_text(text.lstrip(_BOM), secrets, code=code)
    for secret in resolve_digests(text, secrets):
        text = text.replace(secret, HIDDEN)
    if "?" in text or "&" in text:
        text = _QUERY.sub(hide_query, text)
    if "hook" in text:  # a page of a manual about webhooks has only words in its address
        text = _WEBHOOK.sub(lambda found: _hide_group(found, True), text)
    for hint, shape in _SHAPES:
        if hint in text:
            text = shape.sub(lambda found: _hide_group(found, code), text)
    if code:
        return hide_spans(text, find_literal_values(text))
    text = hide_spans(text, find_named_values(text))
    return hide_spans(text, find_in_rows(text))


def hide_in_log(text: str, secrets: Sequence[str]) -> str:
    """Hides the secrets in each record of a run's log, as they would be if it were logged now."""
    parts, done, secrets = [], 0, resolve_digests(text, secrets)
    hints = (re.escape(hint) for hint in (*_HINTS, *secrets) if hint in text)
    suspects = [found.start() for hint in hints for found in re.finditer(hint, text)]
    for place in sorted([*suspects, *(ending - 1 for ending in find_endings(text))]):
        if place < done:
            continue
        start = text.rfind("\n", 0, place) + 1
        while start > done and text.startswith("\t", start):
            start = text.rfind("\n", 0, start - 1) + 1
        record: Any = _RECORD.match(text, start)
        # Apart, so that a logger called `auth` does not name its message as a secret.
        head, message = (hide_in_text(p.replace("\n\t", "\n"), secrets) for p in record.groups())
        parts += [text[done:start], head, message.replace("\n", "\n\t")]
        done = record.end() + 1
        parts.append(text[done - 1 : done])
    return "".join([*parts, text[done:]])
