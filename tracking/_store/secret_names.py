"""Knows the names that secrets go by, and finds the values that text gives to those names."""

from __future__ import annotations

import re
from collections.abc import Iterator

# A shorter secret may well be an ordinary word too, which must not vanish from users' text.
MIN_LENGTH = 8

_SECRET_NAME = re.compile(
    r"(?:^|[^a-z])(?:[a-z]*(?:token|(?:secret|password|passwd|passphrase)s?)|key"
    r"|(?:api|access)key|(?:api|access|auth|private|secret)[_-]?(?:keys|tokens)|secret_key_base"
    r"|pass|auth|authorization|credentials?|cookies?|dsn|pat|sig|signature)(?:[_-]?\d+)?$",
    re.IGNORECASE,
)
# Names that end like a secret's, but that machine learning uses for other things.
_INNOCENT_NAME = re.compile(
    r"(?:^|[^a-z])(?:(?:pad|eos|bos|unk|sep|cls|mask|stop|start|end|per)[_-]token"
    r"|(?:sort|group|metric|obs|label|text|input|target|cache)[_-]key)$",
    re.IGNORECASE,
)
_SECRET_WORD = re.compile(
    r"token|secret|passw|passphrase|credential|cookie|auth(?:orization)?(?![a-z])"
    r"|(?:api|access|private|license|signing|encryption|ssh|aws|azure|hf|wandb|comet|neptune|openai"
    r"|anthropic).?key",
    re.IGNORECASE,
)
# A decimal number, as in `loss per token: 0.123456`, or a tokenizer's `<|image_pad|>`.
_INNOCENT_VALUE = re.compile(r"[+-]?\d+\.\d+(?:e[+-]?\d+)?[a-zµ]{0,2}|<[\w|/▁-]+>")
# What follows a plain `token` in a sentence: a word, or a small number and then other things.
_NO_TOKEN = re.compile(r"[a-z]{1,15}|\d{1,7} .*")
# Keys that describe what they are in, as in `auth={"method": "kerberos"}`.
DESCRIBING_KEYS = frozenset({"type", "kind", "method", "mode", "provider", "path", "file"})

# Such as `api_key=`, `'api_key': `, `--api-key ` and the first half of `('api_key', ...)`.
_LABEL = re.compile(
    r"""(?<![\w.-])(?!(?<=/)[\w.-]++=)"""  # not a folder such as /token=bpe
    r"""(?P<name>(?i:api )?[\w.-]{1,64}+)(?:\\{0,3}["'])?[ \t]*+(?:=(?!=)|:)[ \t]*"""
    r"""|[(\[]\s*+b?["'](?P<first>[\w.-]{1,64})["'],\s*"""
    r"""|(?<![\w.-])(?P<option>--[\w.-]{1,64})(?:["'],\s*| (?!-))"""
)
# A string in either kind of quotes, or one inside another, where its quotes have backslashes.
_STRING = "|".join(
    rf"{q}(?:\\.|[^{q}\\\n])*+{q}?|\\{q}(?:\\\\\\?.|\\[^{q}\n]|[^\\\n])*+(?:\\{q})?" for q in "'\""
)
_STRINGS = rf"(?:{_STRING})(?:\n[ ]*b?(?:{_STRING}))*+"  # pprint breaks up a long string
_QUOTED = re.compile(rf"b?(?P<text>{_STRINGS})")
_OPENING = re.compile(r"[\w.]*+[(\[{]")
_INSIDE = re.compile(rf"(?P<text>{_STRINGS})(?P<key>:)?|(?P<opens>[(\[{{])|[)\]}}]")
_BARE = re.compile(r"""((?:(?:basic|bearer|token) +)?[^\s"'\\,;&)\]}]*)""", re.I)


def is_secret_option(name: str) -> bool:
    """Tells whether an environment variable or an option is named like a secret."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return bool(_SECRET_NAME.search(name)) and not _INNOCENT_NAME.search(name)


def is_secret_key(name: str) -> bool:
    """Tells whether a key is named like a secret. Unlike an option, a plain `key` is not."""
    return bool(_SECRET_WORD.search(name)) and is_secret_option(name)


def is_secret_label(item: str) -> bool:
    """Tells whether an item of a sequence names the next as a secret, as in a list of headers."""
    # A plain `token` is more often one of a list of words, as in `["token", "position"]`.
    return item != "token" and bool(re.fullmatch(r"[\w.-]{1,64}", item)) and is_secret_key(item)


def may_be_secret(value: str) -> bool:
    """Tells whether text that is under a secret's name could be one."""
    return len(value) >= MIN_LENGTH and not _INNOCENT_VALUE.fullmatch(value)


def _unquoted(string: re.Match[str]) -> tuple[int, int]:
    """Returns the span inside a string's quotes. The string may lack its closing one."""
    text, (start, end) = string["text"], string.span("text")
    quote = text[: 1 + text.startswith("\\")]
    return start + len(quote), end - len(quote) * text.endswith(quote)


def _bracketed(text: str, start: int) -> Iterator[tuple[int, int]]:
    """Yields the span of each string that is not a key, from inside a bracket up to its match."""
    depth = 1
    for part in _INSIDE.finditer(text, start):
        if not part["text"]:
            depth += 1 if part["opens"] else -1
        elif not part["key"]:
            yield _unquoted(part)
        if not depth:
            yield part.end(), part.end()
            return
    yield len(text), len(text)


def _value_spans(text: str, label: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Yields the spans of the value that follows a label. The last one ends where it does."""
    start, before = label.end(), text[max(label.start() - 80, 0) : label.start()]
    margin = before.rpartition("\n")[2]
    as_heading = label[0].startswith(f"{label['name']}:")
    if as_heading and "\n" in text and not margin.strip(" -"):
        # YAML: the rest of the line, and the lines and list items under it.
        block = re.compile(rf".*(?:\n+[ ]{{{len(margin)}}}(?:[ ]|- ).*)*+")
        yield block.match(text, start).span()  # type: ignore[union-attr]
    elif quoted := _QUOTED.match(text, start):
        yield _unquoted(quoted)
        yield quoted.end(), quoted.end()
    elif as_heading and label["name"].lower().endswith(("authorization", "cookie")):
        # An HTTP header: the rest of the line, or of the quotes that it stands in.
        quote = before[-1:] if before.endswith(("'", '"')) else ""
        yield re.compile(rf"[^\r\n{quote}]*").match(text, start).span()  # type: ignore[union-attr]
    elif opening := _OPENING.match(text, start):
        yield from _bracketed(text, opening.end())
    elif "," not in label[0]:  # an item of a list that is not in quotes is not text
        yield _BARE.match(text, start).span(1)  # type: ignore[union-attr]


def named_values(text: str) -> Iterator[tuple[int, int]]:
    """Yields in order the span of each value that `text` gives to a key named like a secret.

    It reads assignments, HTTP headers, JSON, YAML and the way that Python prints its containers.
    """
    position = 0 if _SECRET_WORD.search(text) else len(text)
    while label := _LABEL.search(text, position):
        position, name = label.end(), label["name"]
        if is_secret_key(name) if name else is_secret_label(label["first"] or label["option"]):
            for start, position in _value_spans(text, label):
                value = text[start:position]
                in_sentence = label[0].lower() == "token: " and _NO_TOKEN.fullmatch(value)
                if may_be_secret(value) and not in_sentence:
                    yield start, position
