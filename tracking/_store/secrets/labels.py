"""Finds the values that text gives to names that are like a secret's."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .names import DESCRIBING_KEYS, Kind, classify_key, is_secret, is_secret_label, is_wordy

# The end of any name that `classify_key` knows, in lower case. It is quick to search for.
# `tokens` counts only after the likes of `api_`, since language models log it on every line.
_ENDING = re.compile(
    rb"(?:token(?:(?!s)|(?<=[ihste][_-]token)|(?<=[ihste]token))|secret|pass(?:word|wd|phrase)?|pwd?"
    rb"|key(?:_base)?|auth(?:orization)?|credential|cookie|hook(?:[_.-]?ur[li])?)"
    rb"s?(?:[_-]?\d+)?(?![a-z_/])"
)
# What follows a plain `token` in a sentence: a word, or a small number and then other things.
_NO_TOKEN = re.compile(r"[a-z]{1,15}|\d{1,7} .*")
# Where a line of code, as in a traceback, gets a value from.
_ATTRIBUTE = re.compile(r"(?:self|cls|args|cfg|config|settings|os|tokenizer)(?:\.[A-Za-z_]+)+")
_YAML_LINE = re.compile(
    r"""^[ \t]*+(?:- +)*(?:(?P<key>[\w.-]+):(?: +|\r?$))?(?:&\w+ +)?"""
    r"""(?:"(?P<a>.*)"|'(?P<b>.*)'|(?P<c>[^#\s](?:\S|[ \t]++(?=[^#\s]))*+))?"""
    r"""[ \t\r]*+(?:#.*)?$""",
    re.MULTILINE,
)

# Such as `api_key=`, `'api_key': `, `--api-key ` and the first half of `('api_key', ...)`.
_LABEL = re.compile(
    r"""\bname["']?: ["']?(?P<listed>[\w.-]{1,64})["']?,?\s+["']?value["']?: *"""  # Kubernetes
    r"""|(?<![\w.-])(?!(?<=/)[\w.-]++=)"""  # not a folder such as /token=bpe
    r"""(?P<name>(?i:api )?[\w.-]{1,64}+)(?:\\{0,3}["']\]?)?[ \t]*+"""
    r"""(?:(?:\?|:{1,3})?=(?!=)|:)[ \t]*"""  # make also assigns with ?= and :=
    r"""|[(\[]\s*+b?["'](?P<first>[\w.-]{1,64})["'],\s*"""
    r"""|(?<![\w.-])(?P<option>--[\w.-]{1,64})(?:["'],\s*| (?!-))"""
    r"""|(?<=\bENV )(?P<docker>\w{1,64}) (?!=)"""
)
# A string in either kind of quotes, or one inside another, where its quotes have backslashes.
_STRING = "|".join(
    rf"{q}(?:\\.|[^{q}\\\n])*+{q}?|\\{q}(?:\\\\\\?.|\\[^{q}\n]|[^\\\n])*+(?:\\{q})?" for q in "'\""
)
_STRINGS = rf"(?:{_STRING})(?:\n[ ]*b?(?:{_STRING}))*+"  # pprint breaks up a long string
_QUOTED = re.compile(rf"b?(?P<text>{_STRINGS})")
_OPENING = re.compile(r"[\w.]*+[(\[{]")
_INSIDE = re.compile(
    rf"(?P<text>{_STRINGS})(?P<key>:)?|(?P<opens>[(\[{{])|[)\]}}]"
    r"|(?<=[\[\s])(?P<bare>(?=\d*[A-Za-z])[\w+/-]{8,}+=*)(?=[,\]}])"  # as in YAML
)
_BARE = re.compile(r"""((?:(?:basic|bearer|token) +)?[^\s"'\\,;&)\]}]*)""", re.I)


def _find_inside_quotes(string: re.Match[str]) -> tuple[int, int]:
    """Returns the span inside a string's quotes. The string may lack its closing one."""
    text, (start, end) = string["text"], string.span("text")
    quote = text[: 1 + text.startswith("\\")]
    return start + len(quote), end - len(quote) * text.endswith(quote)


def _find_in_brackets(text: str, start: int) -> Iterator[tuple[int, int]]:
    """Yields the span of each string that is not a key, from inside a bracket up to its match."""
    depth = 1
    for part in _INSIDE.finditer(text, start):
        if part["bare"]:
            yield from [] if is_wordy(part["bare"]) else [part.span()]
        elif not part["text"]:
            depth += 1 if part["opens"] else -1
        elif not part["key"]:
            yield _find_inside_quotes(part)
        if not depth:
            yield part.end(), part.end()
            return
    yield len(text), len(text)


def _find_yaml_spans(text: str, start: int, margin: int) -> Iterator[tuple[int, int]]:
    """Yields the spans of the scalars in the rest of a line, and in the lines under it."""
    block = re.compile(rf".*(?:\n(?:\r?\n)*[ ]{{{margin}}}(?:[ ]|- ).*)*+")
    lines = block.match(text, start)[0]  # type: ignore[index]
    if "\n" in lines and not re.match(r"(?:&\w+)? *(?:#.*)?\r?\n", lines):  # one folded scalar
        yield start, start + len(lines)
    elif lines.startswith(("[", "{")):
        for item in re.finditer(r"""[^\s,\[\]{}"']++(?<!:)""", lines.partition(" #")[0]):
            if item[0] != "redacted":
                yield start + item.start(), start + item.end()
    else:
        for line in _YAML_LINE.finditer(lines):
            if line.lastgroup in ("a", "b", "c") and line["key"] not in DESCRIBING_KEYS:
                yield start + line.start(line.lastgroup), start + line.end(line.lastgroup)


def _find_value_spans(text: str, label: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Yields the spans of the value that follows a label. The last one ends where it does."""
    start, before = label.end(), text[max(label.start() - 80, 0) : label.start()]
    margin, name = before.rpartition("\n")[2], (label["name"] or "").lower()
    as_heading = label[0].startswith(f"{label['name']}:") and "=" not in label[0]
    own_line = "\n" in text and not margin.strip(" -")
    if as_heading and own_line:
        yield from _find_yaml_spans(text, start, len(margin))
    elif quoted := _QUOTED.match(text, start + 2 * text.startswith(('"""', "'''"), start)):
        yield _find_inside_quotes(quoted)
        yield quoted.end(), quoted.end()
    elif as_heading and name.endswith(("authorization", "cookie")):
        # An HTTP header: the rest of the line, or of the quotes that it stands in.
        quote = before[-1:] if before.endswith(("'", '"')) else ""
        yield re.compile(rf"[^\r\n{quote}]*").match(text, start).span()  # type: ignore[union-attr]
    elif opening := _OPENING.match(text, start):
        yield from _find_in_brackets(text, opening.end())
    elif own_line and "pass" in name and label[0].endswith(" = "):  # an INI file
        yield re.compile(r"[^\r\n]*").match(text, start).span()  # type: ignore[union-attr]
    elif label["listed"] or "," not in label[0]:  # an item of a list without quotes is not text
        yield _BARE.match(text, start).span(1)  # type: ignore[union-attr]


def _find_parent(before: str) -> str:
    """Returns the name of the bracket, YAML block or section that is open at the end of a text."""
    depth = 0
    for bracket in reversed(list(re.finditer(r"[(){}]", before))):
        if (depth := depth + (1 if bracket[0] in ")}" else -1)) < 0:
            head = before[: bracket.start()][-80:]
            names = re.findall(r"""([\w.-]+)[\\"'\]]*\s*(?:[:=]\s*\w*)?$""", head)
            return names[0] if names else ""
    *lines, margin = before.split("\n")
    for line in reversed(lines):
        if section := re.match(r"\[([\w.-]+)\]", line):
            return section[1]
        if (key := re.match(r"([ -]*)([\w.-]+):", line)) and len(key[1]) < len(margin):
            return key[2]
    return ""


def qualify_name(name: str, text: str, start: int) -> str:
    """Returns a name that is at `start` in a text. A plain `key` gains that of what it is in."""
    if name.lower() != "key":
        return name
    return f"{_find_parent(text[max(start - 1000, 0) : start])}.key"


def find_endings(text: str) -> Iterator[int]:
    """Yields each place in a text at which a name that may be a secret's ends."""
    return (found.end() for found in _ENDING.finditer(text.encode("ascii", "replace").lower()))


def _is_innocent(label: re.Match[str], name: str, start: int, value: str) -> bool:
    """Tells whether what follows a label is the rest of a sentence or a line of code."""
    if label[0].lower() == "token: " and _NO_TOKEN.fullmatch(value):
        return True
    if (
        label["first"]
        and classify_key(name) is not Kind.SURE
        and re.fullmatch("[a-z]{1,15}", value)
    ):
        return True  # such as a tokenizer's `["auth", "entication"]`
    if start > label.end() or classify_key(name) is not Kind.USUAL:
        return bool(_ATTRIBUTE.fullmatch(value))
    variable = (
        label[0].endswith((" = ", " := ")) and is_wordy(value) and not re.search(r"\d", value)
    )
    return variable or value.isdecimal() or bool(_ATTRIBUTE.fullmatch(value))


def find_named_values(text: str) -> Iterator[tuple[int, int]]:
    """Yields in order the span of each value that `text` gives to a key named like a secret.

    It reads assignments, HTTP headers, JSON, YAML, INI and the way that Python prints containers.
    """
    position = 0
    for ending in find_endings(text):
        position = max(position, ending - 120)
        while position < ending:
            if not (label := _LABEL.search(text, position)):
                return
            position, item = label.end(), label["first"] or label["option"] or label["docker"]
            name = item or qualify_name(label["name"] or label["listed"], text, label.start())
            if not (is_secret_label(item) if item else classify_key(name)):
                continue
            # Under a name that seldom means a secret, there may be one that surely does.
            sure = classify_key(name) in (Kind.SURE, Kind.USUAL)
            for start, end in _find_value_spans(text, label):
                value = text[start:end]
                if is_secret(name, value) and not _is_innocent(label, name, start, value):
                    yield start, (position := end)
                elif sure:
                    position = end
