"""Escapes users' text, so that LaTeX and Markdown show it as it was written."""

from __future__ import annotations

import re
import unicodedata

from tracking._support import escapes


def _greek(letter: str) -> str:
    """Returns the command for a Greek letter, which pdfLaTeX refuses as it is."""
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return rf"\ensuremath{{\{name.title() if letter.isupper() else name}}}"


_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",  # the default text font has only curly ones
        "…": r"\ldots{}",
        "±": r"\ensuremath{\pm}",
        "−": r"\ensuremath{-}",
        "≥": r"\ensuremath{\geq}",
        "≤": r"\ensuremath{\leq}",
    }
    # At the start of a row, these would be read as arguments of the line break before it.
    | {character: "{" + character + "}" for character in "[]*"}
)
_GREEK = str.maketrans({letter: _greek(letter) for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"})
_MARKDOWN = str.maketrans(
    {character: "\\" + character for character in "\\`*_[]|~"}
    # Notebooks look for maths before they read backslashes, so these go as entities.
    | {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;"}
)


def _one_line(text: object) -> str:
    return escapes.printable(re.sub(r"[\r\n\t]+", " ", str(text)))


def latex(text: object) -> str:
    """Returns text as one line of LaTeX, which needs no package."""
    escaped = _one_line(text).translate(_LATEX | _GREEK)
    return re.sub(r"-(?=-)", "-{}", escaped)  # two hyphens would be set as a dash


def markdown(text: object) -> str:
    """Returns text as one cell of a Markdown table."""
    return _one_line(text).translate(_MARKDOWN)
