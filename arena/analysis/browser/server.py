"""Serves the page, and keeps it up to date over a WebSocket. It serves no file, and writes none."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import platform
import secrets
import socket
import time
from typing import Any

from tornado import httpserver, web, websocket

from tracking import TrackingError
from tracking import _console as console
from tracking._shared import Selection

from ..._errors import ArenaError
from . import page
from .feed import Feed
from .live_store import LiveStore

_ADDRESS = "127.0.0.1"
# Any other name is that of a site which has pointed it here. A tunnel may change the port.
_HOSTS = (_ADDRESS, "localhost", "[::1]")
_POLL_SECONDS = 0.5
_SLICE_SECONDS = 0.2  # of reading, after which a page is sent what there is so far


class _Site:
    """What the handlers share."""

    def __init__(self, store: LiveStore, title: str) -> None:
        self.store, self.title, self.token = store, title, secrets.token_hex(24)
        self._due = 0.0

    def poll_store(self) -> None:
        if time.monotonic() >= self._due:
            with contextlib.suppress(ArenaError, TrackingError, OSError):  # a note says why
                self.store.refresh()
            self._due = time.monotonic() + _POLL_SECONDS


class _Guarded(web.RequestHandler):
    """Refuses whoever lacks the token. It is in the address: a cookie would go to any port."""

    def initialize(self, site: _Site) -> None:
        self.site = site

    def set_default_headers(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")

    def prepare(self) -> None:
        given = self.request.query_arguments.get("token", [b""])[-1]
        if self.request.host_name not in _HOSTS or "Host" not in self.request.headers:
            self.refuse(403, "Open this page at 127.0.0.1 or localhost, through ssh if need be.")
        elif not secrets.compare_digest(given, self.site.token.encode()):
            self.refuse(
                403, "Open the address that `arena report --serve` printed, with its token."
            )

    def refuse(self, status: int, reason: str) -> None:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(f"{reason}\n")


class _Missing(_Guarded):
    def get(self) -> None:
        self.refuse(404, "There is nothing here but the report, at /.")


class _Page(_Guarded):
    def get(self) -> None:
        self.finish(
            page.render_page("server", {"title": page.render_title(self.site.title, False)})
        )


class _Socket(_Guarded, websocket.WebSocketHandler):
    """One page's connection. Tornado refuses one that a page of another origin opens."""

    def get_compression_options(self) -> dict[str, Any]:
        return {"compression_level": 1}

    def open(self, *_: str, **__: str) -> None:
        self._feed, self._asked = Feed(self.site.store, self.site.title), asyncio.Event()
        self._task = asyncio.create_task(self._send_news())

    def on_message(self, message: str | bytes) -> None:
        self._feed.take_request(json.loads(message))
        self._asked.set()

    def on_close(self) -> None:
        self._asked.set()

    async def _send_news(self) -> None:
        # Closing makes the page say that it is out of date, and connect again.
        with contextlib.closing(self), contextlib.suppress(websocket.WebSocketClosedError):
            while self.ws_connection:
                self._asked.clear()
                self.site.poll_store()
                if message := self._feed.read_message(_SLICE_SECONDS):
                    await self.write_message(page.encode_message(message))
                with contextlib.suppress(TimeoutError):
                    pause = 0.01 if self._feed.is_behind else _POLL_SECONDS
                    await asyncio.wait_for(self._asked.wait(), pause)


async def _serve_site(site: _Site, port: int) -> None:
    try:
        listener = socket.create_server((_ADDRESS, port))
    except OSError as error:
        raise ArenaError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}; give another."
        ) from None
    shared = {"site": site}
    application = web.Application(
        [("/", _Page, shared), ("/feed", _Socket, shared)],
        default_handler_class=_Missing,
        default_handler_args=shared,
        log_function=lambda handler: None,  # an address holds the token
        websocket_ping_interval=30,  # which keeps an idle tunnel open
        websocket_ping_timeout=0,
    )
    listener.setblocking(False)
    httpserver.HTTPServer(application, max_body_size=1_000).add_socket(listener)
    port = listener.getsockname()[1]
    print(f"http://{_ADDRESS}:{port}/?token={site.token}")
    print(f"From another machine, first run: ssh -N -L {port}:{_ADDRESS}:{port} {platform.node()}")
    print("Press Ctrl-C to stop.", flush=True)
    await asyncio.Event().wait()


def serve_report(
    selection: Selection = "*", port: int = 0, title: str = page.TITLE, **options: Any
) -> None:
    """Serves `report`'s page until it is interrupted, after printing the address to open.

    A selection that matches nothing is waited for. Any other mistake raises at once.
    """
    store = LiveStore(selection, options, page.collect_notes)
    store.refresh()
    for problem in store.following.problems:
        console.say(f"Waiting for runs. {problem}")
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_serve_site(_Site(store, title), port))
