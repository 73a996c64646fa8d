"""Tells by a file's name whether it is for secrets, is a document, or is a program."""

from __future__ import annotations

import enum
import re
from pathlib import PurePosixPath

from ..secrets.names import Kind, classify_key

# Files that not even a job's own copy of the source gets.
_KEY_FILE = re.compile(
    r"\.env\..*|.*\.(?:env|pem|key|p12|pfx|ppk|jks)|\.(?:envrc|netrc|pypirc|npmrc|git-credentials)"
    r"|credentials(?:\.json)?|id_(?:rsa|dsa|ecdsa|ed25519)",
    re.DOTALL,
)
_SETTINGS = r"(?:\.(?:json|ya?ml|toml|ini|cfg|conf|txt|sh))?"
_SECRETS_FILE = re.compile(
    rf"(?:.*[._-])?(?:secrets?|credentials|creds)(?:\.local|\.prod)?{_SETTINGS}|kaggle\.json"
    r"|(?:client_secret|service[_-]?account).*\.json|\.?token(?:\.txt|\.json|\.pickle)?|_netrc"
    r"|\.(?:pgpass|htpasswd|dockercfg|boto|s3cfg|my\.cnf)|rclone\.conf|.*\.(?:keytab|keystore|kdbx)"
)
_SECRETS_FOLDERS = {"secrets", ".secrets", ".ssh", ".aws", ".kaggle", ".gnupg"}
_CODE = re.compile(
    r"\.(?:py[iwx]?|px[di]|ipynb|[cm]?[jt]sx?|[ch](?:pp|xx|c)?|cuh?|rs|go|java|kt|scala|cs|swift|rb"
    r"|php|lua|jl|r|m|mm|pl|hs|ml|dart|sql|proto|cmake|css|map|html?|svg|patch|diff)"
)
_PROSE = re.compile(r"\.(?:md|markdown|rst|org|tex|adoc)")
_DOCUMENT = re.compile(
    rf".*(?:{_PROSE.pattern}|\.(?:te?xt|rtf|docx?|odt|pages|pdf|pptx?|xlsx?|ods|eml|msg|notes?|todo))"
    r"|(?:.*[._-])?(?:notes?|todo|ideas|diary|journal|scratch)",
    re.DOTALL,
)
_PART_OF_A_PROJECT = re.compile(
    r"(?:readme|licen[cs]e|copying|notice|cmakelists|.*requirements.*|constraints.*)\.\w+"
)


class Syntax(enum.Enum):
    """How a text gives a value to a name."""

    CODE = enum.auto()  # in quotes, since a bare word is a variable
    TEXT = enum.auto()  # with quotes or without, as in a config
    LOG = enum.auto()  # as in text, in each record of a run's log
    TABLE = enum.auto()  # as in text, or by the title of its column


def guess_syntax(name: str, *, in_source: bool = False) -> Syntax:
    """Returns a file's syntax. The manuals in a project's source are full of examples of code."""
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in (".csv", ".tsv"):
        return Syntax.TABLE
    manual = in_source and _PROSE.fullmatch(suffix)
    return Syntax.CODE if manual or _CODE.fullmatch(suffix) else Syntax.TEXT


def is_key_file(name: str) -> bool:
    return bool(_KEY_FILE.fullmatch(PurePosixPath(name).name.lower()))


def is_for_secrets(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return bool(
        is_key_file(name)
        or _SECRETS_FILE.fullmatch(path.name)
        or (path.suffix in ("", ".txt") and classify_key(path.stem) is Kind.SURE)
        or (_SECRETS_FOLDERS.intersection(path.parts[:-1]) and not _CODE.fullmatch(path.suffix))
    )


def is_document(name: str) -> bool:
    """Tells whether a file is for people to read, and so may be someone's notes."""
    last = PurePosixPath(name).name.lower()
    return bool(_DOCUMENT.fullmatch(last)) and not _PART_OF_A_PROJECT.fullmatch(last)
