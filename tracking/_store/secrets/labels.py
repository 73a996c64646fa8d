"""Finds the values that text or a program gives to names that are like a secret's."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .names import (
    DESCRIBING_KEYS,
    Kind,
    classify_key,
    is_credential,
    is_secret,
    is_secret_label,
    is_wordy,
)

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

# In a program, only a literal can be a secret.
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
    kind = classify_key(name)
    if label["first"] and kind is not Kind.SURE and re.fullmatch("[a-z]{1,15}", value):
        return True  # such as a tokenizer's `["auth", "entication"]`
    if _ATTRIBUTE.fullmatch(value):
        return True
    assigned = label[0].endswith((" = ", " := "))
    variable = assigned and is_wordy(value) and not re.search(r"\d", value)
    return start <= label.end() and kind is Kind.USUAL and (variable or value.isdecimal())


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
        marked = re.search(r"#|//|[!%]|\bexport ", line)
        in_comment = marked or (heading and not bare["text"].isalpha())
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
