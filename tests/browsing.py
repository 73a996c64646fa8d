"""Drives the run browser as a user would, and serves it."""

import contextlib
import re
import signal
import subprocess
import sys
import time

from tracking import runs, stats

TRACES = "[...document.querySelectorAll('#panels > div')].flatMap((panel) => panel.data)"
CONTROLS = """Object.fromEntries([...document.querySelectorAll('.controls :is(input, select)')]
    .filter((each) => each.id != 'run')
    .map((each) => [each.id, each.type == 'checkbox' ? each.checked
        : each.selectedOptions?.[0]?.text ?? each.value]))"""


def logged(channels, description="sweep", **params):
    with stats.to_run(run := runs.new_run(description=description, params=params)):
        for name, values in channels.items():
            for step, value in enumerate(values):
                stats.mean(name, value, step=step)
    return run


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.03)
    return found


@contextlib.contextmanager
def serving(*words):
    """Runs `arena report --serve`, and gives the address that it prints. Ctrl-C must end it."""
    command = [sys.executable, "-m", "arena", "report", "--serve", *words]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as own:
        try:
            assert (address := own.stdout.readline().strip()), own.stderr.read()
            yield address
        finally:
            own.send_signal(signal.SIGTERM)
            errors = own.communicate(timeout=60)[1]
    assert own.returncode == 0 and "Traceback" not in errors, errors


class Tab:
    """A browser's tab, which opens pages and notes whatever goes wrong in them."""

    def __init__(self, window):
        self.window, self.faults, self.address = window, [], None
        window.set_default_timeout(20_000)
        window.on("pageerror", lambda error: self.faults.append(error))
        window.on("dialog", lambda box: (self.faults.append(box.message), box.dismiss()))
        window.on("console", lambda m: m.type == "error" and self.faults.append(m.text))
        window.on("request", self._check_request)

    def _check_request(self, request):
        allowed = (self.address, "data:", "blob:", self.address.replace("/?", "/feed?"))
        if not request.url.replace("ws:", "http:").startswith(allowed):
            self.faults.append(request.url)

    def open(self, place, framed=False):
        address = place if isinstance(place, str) else place.as_uri()
        self.address = address.partition("#")[0]
        self.window.goto("about:blank")
        self.window.goto(address)
        self.page = self.window.frames[-1] if framed else self.window
        self.settle()
        return self

    def settle(self):
        self.page.wait_for_selector("#panels[aria-busy=false]", state="attached")

    def travel(self, step):
        """Goes Back or Forward within the page."""
        arrival = "new Promise((done) => addEventListener('popstate', () => done(), {once: true}))"
        self.page.evaluate(
            f"(step) => {{ const end = {arrival}; history.go(step); return end }}", step
        )

    def traces(self):
        self.settle()
        return self.page.evaluate(TRACES)

    def lines(self):
        """Returns the last trace of each label, which is the one on top."""
        lines = (trace for trace in self.traces() if "meta" in trace and "yaxis" not in trace)
        start = lambda line: line["hovertemplate"].partition("%")[0].replace("<br>", " ")  # noqa: E731
        return {start(line) + line["meta"][0]: line for line in lines}

    def axis(self, name):
        """Returns the first panel's type of axis, and its range in the data's units."""
        self.settle()
        axis = self.page.evaluate(f"document.querySelector('#panels > div').layout.{name}axis")
        return axis["type"], [10**end if axis["type"] == "log" else end for end in axis["range"]]

    def locate(self, x, y):
        """Returns the pixel of a point in the first panel."""
        self.settle()
        return self.page.evaluate(
            """([x, y]) => {
                const panel = document.querySelector('#panels > div');
                const [{xaxis, yaxis}, box] = [panel._fullLayout, panel.getBoundingClientRect()];
                return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
            }""",
            [x, y],
        )

    def zoom(self, corner, other):
        start, end, mouse = self.locate(*corner), self.locate(*other), self.page.mouse
        mouse.move(*map(round, start)), mouse.down(), mouse.move(*map(round, end), steps=4)
        before = self.page.evaluate("location.hash")
        mouse.up()
        wait_for(lambda: self.page.evaluate("location.hash") != before)

    def hover(self, x, y):
        self.page.mouse.move(*map(round, self.locate(x, y)))
        lines = self.page.locator(".hovertext .line")
        return wait_for(lines.all_text_contents)

    def controls(self):
        self.settle()
        return self.page.evaluate(CONTROLS)

    def listed(self):
        return self.page.locator("#table td button").all_text_contents()

    def sort(self, column):
        self.page.locator("#table th").get_by_role(
            "button", name=re.compile(rf"^{column}\b")
        ).click()

    def text(self, selector):
        self.settle()
        return self.page.text_content(selector)
