"""Escapes users' text, so that LaTeX and Markdown show it as it was written."""

from __future__ import annotations

import re

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from tracking._shared import make_printable

# What pylatexenc's own rules would not show as it was written.
_AS_WRITTEN = {
    "|": r"\textbar",
    "`": r"\textasciigrave",
    "'": r"\textquotesingle",
    '"': r"\texttt{\char34}",  # the default text font has only curly ones
    # At the start of a row, these would be read as arguments of the line break before it.
    **{character: "{" + character + "}" for character in "[]*"},
    **{chr(code): chr(code) for code in range(0x400, 0x530)},  # Cyrillic's commands need a package
}
_LATEX = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_DICT, str.maketrans(_AS_WRITTEN)),
        "defaults",
    ],
    replacement_latex_protection="braces-after-macro",
    unknown_char_warning=False,
)
_MARKDOWN = str.maketrans(
    {character: "\\" + character for character in "\\`*_[]|~"}
    # Notebooks look for maths before they read backslashes, so these go as entities.
    | {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;"}
)


def _join_lines(text: object) -> str:
    return make_printable(re.sub(r"[\r\n\t]+", " ", str(text)))


def escape_latex(text: object) -> str:
    """Returns text as one line of LaTeX."""
    escaped = _LATEX.unicode_to_latex(_join_lines(text))
    return re.sub(r"-(?=-)", "-{}", escaped)  # two hyphens would be set as a dash


def escape_markdown(text: object) -> str:
    """Returns text as one cell of a Markdown table."""
    return _join_lines(text).translate(_MARKDOWN)
