"""A league's ranking as a table, for a notebook, a paper or a README."""

from __future__ import annotations

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tracking._extension.stored_ratings import anchor_of
from tracking._shared import Selection, make_printable

from ..._errors import ArenaError, check_int
from . import league_players, markup, units

# The measures of training, with their headings. A table has the first that its snapshots record.
_TRAINING = {"flops": "FLOPs", "samples": "Samples", "step": "Step", "time": "Time (s)"}
_PLAYER = "Player"  # the one column of text
_RATING = ["eelo", "stderr", "bound", "games"]
_LATEX_SIGNS = str.maketrans({"≥": r"\geq", "≤": r"\leq"})
_BOUND_SIGNS = {"lower": "≥ ", "upper": "≤ "}


def format_ratings(rows: pd.DataFrame, decimals: int) -> list[str]:
    """Returns ratings as a table shows them, with a sign on each that is only a bound."""
    pairs = zip(rows["eelo"], rows["bound"], strict=True)
    return ["" if pd.isna(x) else f"{_BOUND_SIGNS.get(b, '')}{x:z.{decimals}f}" for x, b in pairs]


def _typeset_power(value: float) -> str:
    digits, power = f"{value:.1e}".split("e")
    return rf"${digits} \times 10^{{{int(power)}}}$"


def _pad_columns(rows: list[list[str]]) -> list[list[str]]:
    """Pads each column to one width: the players' on the right, and numbers on the left."""
    columns = []
    for column in zip(*rows, strict=True):
        pad, width = str.ljust if column[0] == _PLAYER else str.rjust, max(map(len, column))
        columns.append([pad(cell, width) for cell in column])
    return list(map(list, zip(*columns, strict=True)))


@dataclass(frozen=True, eq=False, repr=False)
class LeaderboardTable:
    """A league's ranking, as `leaderboard` returns it. It prints, and shows in Jupyter, as a table.

    Attributes:
        table: A row for each player, best first, indexed by its full name. The columns are `rank`,
            the `player`'s label, `eelo`, `stderr`, `bound` and `games`; then the first of `flops`,
            `samples`, `step` and `time` that the snapshots record; and then `run` and `snapshot`.
            `bound` is `lower` or `upper` where a perfect score makes the rating only a bound.
            A game that is rated by score has `score` in place of `eelo`.
        rules: The league, such as `hex-7/v1`.
        anchor: The label of the player whose rating is 0.
    """

    table: pd.DataFrame
    rules: str
    anchor: str

    def _format_cells(
        self, escape: Callable[[str], str], wanted: Sequence[str] | None = None, latex: bool = False
    ) -> list[list[str]]:

        def format_column(name: str, layout: Callable[[Any], str]) -> list[str]:
            return ["" if pd.isna(value) else layout(value) for value in self.table[name]]

        unit = units.find_unit([self.rules])
        decimals = unit.count_decimals(self.table["stderr"])
        ratings = format_ratings(self.table.rename(columns={unit.column: "eelo"}), decimals)
        if latex:  # in maths mode a minus sign is a true one
            ratings = [text and f"${text.translate(_LATEX_SIGNS)}$" for text in ratings]
        columns = {
            "Rank": format_column("rank", str),
            _PLAYER: format_column("player", escape),
            "Score" if unit.is_score else unit.title: ratings,
            "Std. error": format_column("stderr", f"{{:.{decimals}f}}".format),
            "Games": format_column("games", "{:,.0f}".format),
        }
        for name in _TRAINING.keys() & set(self.table):
            power = _typeset_power if latex else "{:.1e}".format
            layout = power if name == "flops" else "{:,.0f}".format
            columns[_TRAINING[name]] = format_column(name, layout)
        if wanted is not None:
            if isinstance(wanted, str) or not wanted or not columns.keys() >= set(wanted):
                raise ArenaError(f"columns is a list of some of {list(columns)}, not {wanted!r}.")
            columns = {name: columns[name] for name in wanted}
        return [list(columns), *map(list, zip(*columns.values(), strict=True))]

    def _write_note(self) -> str:
        bounded = self.table["bound"].isin(list(_BOUND_SIGNS)).any()
        bounds = " A rating with ≥ or ≤ is only a bound, from a perfect score." * bool(bounded)
        unit = units.find_unit([self.rules])
        meaning = f" They are {unit.meaning}." * unit.is_score
        return f"Ratings in {self.rules} count from {self.anchor}.{meaning}{bounds}"

    def to_latex(
        self,
        *,
        caption: str | None = None,
        label: str | None = None,
        columns: Sequence[str] | None = None,
    ) -> str:
        """Returns a LaTeX `tabular`, for a document that uses the package `booktabs`.

        Args:
            caption: The caption, in LaTeX. With this or `label`, the result is a `table` float.
            label: The key to refer to the table by.
            columns: The headings to keep, in order, such as `["Player", "eElo", "Std. error"]`,
                which fit one column of a page. None keeps them all.

        Returns:
            The LaTeX, in which the players' labels are escaped.
        """
        head, *rows = _pad_columns(self._format_cells(markup.escape_latex, columns, latex=True))
        sides = "".join("l" if cell.strip() == _PLAYER else "r" for cell in head)
        top, *body = (" & ".join(row) + r" \\" for row in (head, *rows))
        lines = [r"\toprule", top, r"\midrule", *body, r"\bottomrule"]
        lines = [rf"\begin{{tabular}}{{{sides}}}", *lines, r"\end{tabular}"]
        if caption is not None or label is not None:
            title = markup.escape_latex(self._write_note()) if caption is None else caption
            start = [r"\begin{table}", r"\centering", rf"\caption{{{title}}}"]
            lines = [*start, *([rf"\label{{{label}}}"] if label else []), *lines, r"\end{table}"]
        return "\n".join(lines) + "\n"

    def to_markdown(self, *, columns: Sequence[str] | None = None) -> str:
        """Returns a Markdown table, in which the players' labels are escaped.

        Args:
            columns: The headings to keep, in order. None keeps them all.
        """
        head, *rows = _pad_columns(self._format_cells(markup.escape_markdown, columns))
        rule = [(":".ljust if h.strip() == _PLAYER else ":".rjust)(len(h), "-") for h in head]
        return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *rows))

    def __repr__(self) -> str:
        rows = ["  ".join(row).rstrip() for row in _pad_columns(self._format_cells(make_printable))]
        return "\n".join([*rows, make_printable(self._write_note())])

    def _repr_html_(self) -> str:
        head, *rows = self._format_cells(make_printable)
        sides = [f' style="text-align:{"left" if h == _PLAYER else "right"}"' for h in head]
        table = markup.render_table(head, rows, sides)
        note = html.escape(make_printable(self._write_note()))
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}<p>{note}</p></div>'


def leaderboard(
    selection: Selection = "*",
    *,
    snapshots: str = "all",
    others: str | Sequence[str] = (),
    top: int | None = None,
    **filters: Any,
) -> LeaderboardTable:
    """Ranks the selected snapshots, in a table that exports to LaTeX and Markdown.

    A snapshot is labelled by the params that differ among the runs, and by its number.

    Args:
        selection: A selection, as `tracking.runs.select` takes it. The selected runs must play in
            one league, once `filters` are applied.
        snapshots: Which of each run's snapshots to list: `all`, its `best` or its `last`. The best
            of several noisy ratings is a little too high.
        others: Other players of the league to list, by name, such as `reference` or an engine.
        top: How many of the best rows to keep. None keeps them all.
        **filters: As `snapshot_data` takes them, such as `boardsize=7`.

    Returns:
        The ranking. Its `table` is a DataFrame, and `to_latex` and `to_markdown` return text.

    Raises:
        ArenaError: If the runs are not rated or play in several leagues, or `others` has an
            unknown name.

    Example:
        ```python
        import arena
        from arena import analysis

        for lr in (0.001, 0.01):
            arena.train(boardsize=3, lr=lr, nodes=8, samples=1024, progress=False)
        arena.play("main/3", games=2, progress=False)
        print(analysis.leaderboard("main/3", snapshots="last").to_latex())
        ```
    """
    if snapshots not in ("all", "best", "last"):
        raise ArenaError(f"snapshots is all, best or last, not {snapshots!r}.")
    count = None if top is None else check_int("top", top, minimum=1)
    league = league_players.find_rated_league(selection, filters)
    others = [others] if isinstance(others, str) else list(others)
    rows = league.snapshots
    if strangers := [name for name in others if name not in league.fit.table.index]:
        known = [str(name) for name in league.fit.table.index if name not in rows.index]
        listed = ", ".join(known[:8]) or "none"
        raise ArenaError(f"No player {strangers[0]!r} in {league.rules}; the others are {listed}.")
    if others:  # then all have their ratings in the ledger's fit
        rows = league.add_ratings(rows.reindex(list(dict.fromkeys([*rows.index, *others]))))
    if snapshots != "all":
        key = "eelo" if snapshots == "best" else "snapshot"
        ordered = rows.sort_values(key, ascending=False, kind="stable")
        rows = ordered[~ordered.duplicated(["run", "nodes"]) | ordered.index.isin(others)]
    rows = rows.sort_values("eelo", ascending=False, kind="stable")[:count]

    labels = league.label_with([*others, anchor := anchor_of(str(league.channel))])
    training = [name for name in _TRAINING if name in rows and rows[name].notna().any()][:1]
    table = rows[[*_RATING, *training, "run", "snapshot"]].rename_axis("name")
    table.insert(0, "rank", rows["eelo"].rank(method="min", ascending=False).astype("Int64"))
    table.insert(1, "player", [labels.get(name, name) for name in rows.index])
    table.attrs = {}
    return LeaderboardTable(
        league.unit.name_column(table), league.rules, labels.get(anchor, anchor)
    )
