"""Escapes users' text, so that LaTeX, Markdown and HTML show it as it was written."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable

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
    escaped = _LATEX.unicode_to_latex(_join_lines(text))
    return re.sub(r"-(?=-)", "-{}", escaped)  # two hyphens would be set as a dash


def escape_markdown(text: object) -> str:
    """Returns text as one cell of a Markdown table."""
    return _join_lines(text).translate(_MARKDOWN)


def render_table(head: Iterable[str], rows: Iterable[Iterable[str]], attributes: list[str]) -> str:
    """Returns plain text as an HTML table. Each column's cells get its `attributes`."""

    def render_row(tag: str, row: Iterable[str]) -> str:
        cells = zip(attributes, map(html.escape, row), strict=True)
        return "<tr>" + "".join(f"<{tag}{more}>{text}</{tag}>" for more, text in cells) + "</tr>"

    body = "".join(render_row("td", row) for row in rows)
    return f"<table><thead>{render_row('th', head)}</thead><tbody>{body}</tbody></table>"
