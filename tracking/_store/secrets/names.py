"""Knows the names that secrets go by, and which values under those names are secrets."""

from __future__ import annotations

import enum
import functools
import re

HIDDEN = "[redacted]"
# A shorter secret may well be an ordinary word too, which must not vanish from users' text.
MIN_LENGTH = 8
# Keys that describe what they are in, as in `auth={"method": "kerberos"}`.
DESCRIBING_KEYS = frozenset({"type", "kind", "method", "mode", "provider", "path", "file"})

_SERVICE = (
    r"api|access|account|private|secret|license|signing|encryption|subscription|login|auth|ssh|aws"
    r"|azure|hf|wandb|comet|neptune|openai|anthropic|kaggle|huggingface|clearml|mlflow|gemini"
    r"|google|groq|mistral|cohere|openrouter|stripe|github|gitlab|slack|discord|telegram|lichess"
)
_LOGIN = (
    r"(?:db|database|sql|mysql|pg|postgres|redis|mongo|smtp|e?mail|s?ftp|ssh|proxy|user|admin|root"
    r"|login|auth)[_.-]?(?:pass|pwd?)"
)
_SECRET_NAME = re.compile(
    r"(?:^|[^a-z])(?:[a-z]*(?:token|(?:secret|password|passwd|passphrase)s?)|key"
    r"|(?:api|access|account|secret)key|(?:api|access|auth|private|secret)[_-]?(?:keys|tokens)"
    rf"|secret_key_base|{_LOGIN}|pwd"
    r"|pass|auth|authorization|credentials?|cookies?|dsn|pat|sig|signature)(?:[_-]?\d+)?$",
    re.IGNORECASE,
)
# Names that end like a secret's, but that machine learning uses for other things.
_INNOCENT_NAME = re.compile(
    r"(?:^|[^a-z])(?:(?:pad|eos|bos|unk|sep|cls|mask|stop|start|end|per)[_-]token"
    r"|(?:sort|group|metric|obs|label|text|input|target|cache|public|step|time|type)[_-]key)$",
    re.IGNORECASE,
)
_INNOCENT_VALUE = re.compile(
    r"[+-]?\d+\.\d+(?:e[+-]?\d+)?[a-zµ]{0,2}"  # as in `loss per token: 0.123456`
    r"|<[\w|/▁-]+>"  # a tokenizer's `<|image_pad|>`
    r"|\$\{[\w.-]+(?::\w[\w.]*|:[-?])?\}?|\$[A-Z_]+|\$[a-z]+_[a-z_]+"  # a reference to it
    r"|\$\([^\n]*|\$?\{\{[\w. ]+\}\}|(?i:<?your[ _-][a-z _-]+>?)"
    r"|\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)"
    rf"|{re.escape(HIDDEN)}"
)
_WORD = re.compile(
    r"(?:[A-Z]{0,3}[a-z]{1,15}|[A-Z]{1,15})(?:[A-Z][a-z]{2,15}|To|By|Of|Id)*+[A-Z]?\d{0,3}"
    r"|\d{1,4}[a-z]?|\w{1,3}|0x[\dA-F]+U?L*"
)
_UNSPEAKABLE = re.compile(r"[^\Waeiouy\d]{7}", re.IGNORECASE)
_DIRECTORY = re.compile(r"(?:[/~]|\.\.?/|\$[({A-Z]|[A-Za-z]:[\\/])")
_PLACEHOLDER = re.compile(
    r"(?<![a-z])(?:your|example|dummy|fake|placeholder|changeme|here|x{3,})(?![a-z])"
    r"|^x-|^my[_-](?:[a-z]+[_-])?(?:secret|key|token|password)$|^[a-z_-]+api[_-]key$|\.\.\.|…|\*\*",
    re.IGNORECASE,
)
# What a program fills in, or matches with.
TEMPLATE = re.compile(r"\{[^{}]*\}|\{\w+[.\[(]|%(?:\(\w+\))?[sdr]\b|\$\(|\$[A-Z_]{3,}\b|<[\w -]+>")


class Kind(enum.Enum):
    """What a name says of the values under it. Each is found by its pattern, in this order."""

    SURE = rf"secret|passw|passphrase|{_LOGIN}$|(?:{_SERVICE}|bot|refresh).?(?:key|token)"
    USUAL = r"token|credential|cookie|auth(?:orization)?(?![a-z])"  # words of other trades, too
    PWD = r"pwd$"  # a password, or the working directory
    DOUBTFUL = r"pass$"  # `forward_pass`, or a move in Go
    HOOK = r"(?:^|[^a-z])(?:web)?hooks?(?:[_.-]?ur[li]s?)?$"


def _split_camel_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)


def is_secret_option(name: str) -> bool:
    """Tells whether an environment variable or an option is named like a secret."""
    name = _split_camel_case(name[-100:])
    return bool(_SECRET_NAME.search(name)) and not _INNOCENT_NAME.search(name)


@functools.lru_cache(4096)
def classify_key(name: str) -> Kind | None:
    """Returns the kind of secret that a key names. Unlike an option, a plain `key` names none."""
    kinds = Kind if is_secret_option(name) else [Kind.HOOK]
    name = _split_camel_case(name[-100:])
    return next((kind for kind in kinds if re.search(kind.value, name, re.IGNORECASE)), None)


def is_secret_label(item: str) -> bool:
    """Tells whether an item of a sequence names the next as a secret, as in a list of headers."""
    # A plain `token` is more often one of a list of words, as in `["token", "position"]`.
    return item != "token" and bool(re.fullmatch(r"[\w.-]{1,64}", item) and classify_key(item))


def _is_word(part: str) -> bool:
    vowels = len(re.findall("[aeiouyAEIOUY]", part))
    long_word = part.isalpha() and vowels > 0.28 * len(part)
    spoken = not _UNSPEAKABLE.search(part) and (len(part) < 16 or long_word)
    return bool(_WORD.fullmatch(part)) and (spoken or part.startswith("0x"))


def is_wordy(value: str) -> bool:
    """Tells whether text is made of words, as `resnet50-base` is and a random token is not."""
    return all(map(_is_word, re.findall(r"[A-Za-z0-9]+", value)))


def may_be_secret(value: str) -> bool:
    return len(value) >= MIN_LENGTH and not _INNOCENT_VALUE.fullmatch(value)


def is_directory(name: str, value: str) -> bool:
    """Tells whether a `pwd` is the working directory."""
    return classify_key(name) is Kind.PWD and bool(
        _DIRECTORY.match(value) or ("/" in value and is_wordy(value))
    )


def is_secret(name: str, value: str) -> bool:
    if not (kind := classify_key(name)) or not may_be_secret(value):
        return False
    if kind is Kind.HOOK:
        return bool(re.fullmatch(r"https?://[^/\s]+/\S+", value)) and HIDDEN not in value
    if kind is Kind.DOUBTFUL:
        return not is_wordy(value) and " " not in value
    return not is_directory(name, value)


def is_credential(name: str, value: str) -> bool:
    """Does as `is_secret` does, but wants more evidence, since code talks about secrets a lot."""
    if not is_secret(name, value) or TEMPLATE.search(value) or HIDDEN in value:
        return False
    kind = classify_key(name)
    if " " in (value := re.sub(r"(?i)^(?:basic|bearer|token) (?=\S+$)", "", value)):
        phrase = re.search(r"(?i)pass(?:w|phrase)", name) and value.count(" ") < 8
        return bool(phrase) and not re.search(r"(?i)pass|[.:?] *$", value)
    if kind is Kind.HOOK:
        return not (is_wordy(value) and _PLACEHOLDER.search(value))
    if not is_wordy(value):
        return not re.match(r"https?://|.*\\[dswb]|.*\[.*[a-zA0]-[zZ9]", value)  # nor a regex
    if kind is Kind.USUAL:
        return False
    letters, own = (re.sub(r"[\W_]", "", text).lower() for text in (value, name))
    variable = re.fullmatch(r"[A-Z0-9]+(?:_[A-Z0-9]+)+", value) and is_secret_option(value)
    path = re.search(r"/|\w\.[a-z]{2,4}$", value)
    return not (letters in own or variable or path or _PLACEHOLDER.search(value))
