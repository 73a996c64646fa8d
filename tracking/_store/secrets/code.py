"""Finds the secrets that are written out in a program. Only a literal can be one."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .labels import find_endings, qualify_name
from .names import Kind, classify_key, is_credential, is_wordy

_NAME = re.compile(r"[\w.-]*")  # matched backwards
# In a notebook, or inside another string, the quotes have backslashes.
_LITERAL = r"""(?P<quote>\\?["'])(?:(?P=quote){2})?(?P<text>(?:(?!(?P=quote))(?:\\.|[^\\\n]))*+)"""
_TYPED = (  # a name's end, and its type
    r"""(?:\\?["']\]?)?(?:[ ]?:[ ]?(?:[\w.\] |&]|\[(?:[\w.]+, ?)*){1,40}?(?=[ ]?=))?"""
)
_LOOKUP = r"[\w.]++(?:\([^()\n]{0,100}\)|\[[^\]\n]{0,100}\])?"
# What may stand before a value to fall back on: `getenv("T") or `, or `field(default=`.
_FALLBACK = (
    rf"(?:{_LOOKUP}\s+(?:or|\|\||\?\?|if [^\n]{{1,100}}? else)\s+){{1,5}}"
    r"|[\w.]++\(\s*default(?:=|_factory=lambda: )"
)
_ASSIGNED = re.compile(
    rf"""{_TYPED}[ \t]*(?:=>|:=|=(?!=)|:)[ \t]*(?:\((?:\s|\\n(?:",\s*")?)*)?"""
    rf"(?:{_FALLBACK})?[bBrRuUf]?{_LITERAL}"
)
_DEFAULTED = re.compile(  # `getenv("TOKEN", "...")`, or `add_argument("--token", default="...")`
    r"""\\?["'](?:,\s*(?:(?:type=\w+,\s*)?default=)?|[)\]] or )b?""" + _LITERAL
)
_FIRST = re.compile(r"""[(\[]\s*b?\\?["']\Z""")
_OPENED = re.compile(_TYPED + r"[ \t]*(?:=(?!=)|:)[ \t]*[\w.]*[(\[{](?P<inside>[^)\]}]*)")
_UNQUOTED = re.compile(
    r"""(?:[ \t]*(?:[?:]?=(?!=)|:)[ \t]*|[ ])(?P<text>[^\s"'`\\,;&()\[\]{}]++)(?![(\[])"""
)


def _is_random(value: str) -> bool:
    return bool(re.fullmatch(r"(?=.*\d)[\w+/=-]{20,}", value)) and not is_wordy(value)


def _find_given_spans(text: str, name: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yields the spans of the secrets that are given to the name from `start` to `end`."""
    if (given := _ASSIGNED.match(text, end)) and is_credential(name, given["text"]):
        yield given.span("text")
        return
    if given := _DEFAULTED.match(text, end):
        if not (name.startswith("--") or _FIRST.search(text, max(start - 80, 0), start)):
            return  # one name in a list of them
        sure = classify_key(name) is Kind.SURE and (name.isupper() or "default=" in given[0])
        if is_credential(name, given["text"]) and (sure or not is_wordy(given["text"])):
            yield given.span("text")
    elif opened := _OPENED.match(text, end, end + 1000):
        for item in re.compile(_LITERAL + "(?P=quote)").finditer(text, *opened.span("inside")):
            if is_credential(name, item["text"]) and not is_wordy(item["text"]):
                yield item.span("text")
    elif bare := _UNQUOTED.match(text, end):  # in a comment or a string, or else it is a variable
        line = text[max(start - 200, 0) : start].rpartition("\n")[2]
        heading = ":" in text[end : bare.start("text")]  # which may be followed by a type
        in_comment = re.search(r"#|//|[!%]|\bexport ", line) or (
            heading and not bare["text"].isalpha()
        )
        in_string = line.count('"') % 2 or line.count("'") % 2
        value, spaced = bare["text"], bare.start("text") == end + 1 and text[end] == " "
        written = _is_random(value) or (
            (in_comment or in_string)
            and not is_wordy(value)
            and not re.fullmatch(r"[A-Za-z_]\w*[._]\w[\w.]*", value)
        )
        if written and (name.startswith("--") or not spaced) and is_credential(name, value):
            yield bare.span("text")


def find_literal_values(text: str) -> Iterator[tuple[int, int]]:
    """Yields in order the span of each secret that a program gives to a name like a secret's."""
    position = 0
    for end in find_endings(text):
        if end < position:
            continue
        start = end - _NAME.match(text[max(end - 64, 0) : end][::-1]).end()  # type: ignore[union-attr]
        name = text[start:end]
        given = _ASSIGNED.match(text, end)
        if given and name.endswith("_KEY") and not classify_key(name):
            # A constant such as STRIPE_KEY, named after a service that we do not know.
            name = "token" if _is_random(given["text"]) and "PUB" not in name else name
        if classify_key(name := qualify_name(name, text, start) if given else name):
            for span in _find_given_spans(text, name, start, end):
                position = span[1]
                yield span
