"""Tells one page what has changed since it was last told."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.channel_data import Points
from . import page, run_details
from .curves import Batch, FollowedCurve, Window, cut_points
from .live_store import LiveStore, skip_unreadable
from .overview import Overview

# The most buckets in a curve, by the most curves on a page that draws them so finely.
_DETAIL = {40: 1_000, 120: 300, 400: 100}
_COARSEST = 40
_Key = tuple[str, str]  # a channel and a run


@dataclass
class _Drawn:
    """A curve that the page draws."""

    most: int
    window: Window | None
    curve: FollowedCurve | None = None
    stamp: object = None  # of its run, when it was read
    sent: Points | None = None


def _count_shared(old: Points | None, new: Points) -> int:
    """Returns how many points two versions of a curve start with in common."""
    if old is None or old.keys() != new.keys():
        return 0
    count = min(len(old["value"]), len(new["value"]))
    before, after = (np.array([each[key][:count] for key in new], float) for each in (old, new))
    differs = (before.view(np.int64) != after.view(np.int64)).any(axis=0)
    return int(np.append(differs, True).argmax())


class Feed:
    """The messages for one page, which says what it shows by `take_request`.

    A message has only the keys that have news:

    - `overview`: `Overview.packed`, or None. A run is known by its place in the latest.
    - `lasts`: runs, each with the last value of all its channels.
    - `curves`: a `Batch` of new points.
    - `details`: runs, each with its log or its files.
    - `parts`: HTML, by its element's id.
    - `answered`: the number of the latest request, once all its curves have been sent.
    - `unread`: how many last values are yet to be read.
    """

    def __init__(self, store: LiveStore, title: str) -> None:
        self._store, self._title = store, title
        self._drawn: dict[_Key, _Drawn] = {}
        self._request: Mapping[str, Any] = {}
        self.is_behind = False  # whether the last message left some reading undone
        self.forget_sent()

    def forget_sent(self) -> None:
        """Makes the next message tell everything."""
        self._overview: Overview | bool | None = False
        self._lasts: dict[str, object] = {}
        self._sent: dict[str, Any] = {}
        for drawn in self._drawn.values():
            drawn.stamp = drawn.sent = None

    def take_request(self, request: Mapping[str, Any]) -> None:
        """Notes what the page now shows.

        That is its `curves`, each a channel, a run and a window or None; the run whose `details`
        are open; and whether it shows `leagues`. The request has a `number`.
        """
        wanted = request["curves"]
        most = next((n for count, n in _DETAIL.items() if len(wanted) <= count), _COARSEST)
        most, drawn = min(most, request.get("most", most)), {}
        for channel, run, zoom in wanted:
            window = Window(str(zoom[0]), float(zoom[1]), float(zoom[2])) if zoom else None
            old = self._drawn.get((channel, run))
            is_same = old and (old.most, old.window) == (most, window)
            drawn[channel, run] = old if old and is_same else _Drawn(most, window)
        self._drawn, self._request = drawn, request

    def _add_curves(self, batch: Batch, places: Mapping[str, int], deadline: float) -> bool:
        """Adds the drawn curves' new points, as far as there is time. Tells whether that is all."""
        store, is_whole = self._store, True
        # Those that the page has are cheap, and must not wait for the others.
        for (name, run), drawn in sorted(self._drawn.items(), key=lambda item: not item[1].curve):
            stamp = store.watch.stamps.get(run)
            if stamp is drawn.stamp or not stamp or name not in store.lasts.get(run, ()):
                continue
            if batch and not drawn.curve and time.monotonic() > deadline:
                is_whole = False
                break
            drawn.stamp, points = stamp, {"value": np.zeros(0)}
            with skip_unreadable(run, name):
                drawn.curve = drawn.curve or FollowedCurve(run, name, drawn.most, drawn.window)
                points = drawn.curve.read(store.get_scale(run))
            kept, sent = _count_shared(drawn.sent, points), drawn.sent
            if sent is None or not kept == len(points["value"]) == len(sent["value"]):
                new, is_zoomed = cut_points(points, kept), bool(drawn.window)
                batch.add_curve(name, places[run], new, kept=kept, is_exact=is_zoomed)
            drawn.sent = points
        return is_whole

    def _read_details(self, overview: Overview) -> list[Any]:
        run = self._request.get("details") or ""
        if run not in overview.places or not (stamp := self._store.watch.stamps.get(run)):
            return []
        marks = {run_details.describe_log: stamp.logs, run_details.describe_files: stamp.files}
        found = []
        for describe, mark in marks.items():
            if self._keep_news({describe.__name__: (run, mark)}):
                with skip_unreadable(run, "the log or the files"):
                    found.append([overview.places[run], describe(run)])
        return found

    def _keep_news(self, values: Mapping[str, Any]) -> dict[str, Any]:
        news = {key: value for key, value in values.items() if self._sent.get(key) != value}
        self._sent |= news
        return news

    def read_message(self, seconds: float = float("inf")) -> dict[str, Any]:
        """Returns the news. After about `seconds` of reading, the rest is left for the next."""
        store, deadline = self._store, time.monotonic() + seconds
        overview, batch, is_whole = store.overview, Batch(), True
        message: dict[str, Any] = {}
        parts = {"title": page.render_title(self._title, bool(overview and overview.is_scored))}
        if overview is not self._overview:
            self._overview, message["overview"] = overview, overview and overview.packed
            parts["summary"] = overview.render_summary() if overview else "No runs yet."
            self._lasts = {run: sent for run, sent in self._lasts.items() if run in store.lasts}
        if overview:
            with store.note_reading():
                is_whole = self._add_curves(batch, overview.places, deadline)
                if is_whole and self._request:
                    store.read_lasts(deadline)
                details = self._read_details(overview)
            lasts = {r: own for r, own in store.lasts.items() if self._lasts.get(r) is not own}
            self._lasts |= lasts
            news = {
                "lasts": [[overview.places[run], own] for run, own in lasts.items()],
                "curves": batch and batch.pack(),
                "details": details,
            }
            message |= {key: value for key, value in news.items() if value}
            parts |= store.read_leagues() if self._request.get("leagues") else {}
        if parts := self._keep_news(parts | {"notes": page.render_notes(store.notes)}):
            message["parts"] = parts
        progress = {"answered": self._request.get("number")} if is_whole else {}
        self.is_behind = bool(self._request and overview) and (
            not is_whole or store.count_unread > 0
        )
        return message | self._keep_news(progress | {"unread": store.count_unread})
