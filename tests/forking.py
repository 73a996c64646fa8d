"""Runs Python programs in forks of a process that has imported the large libraries, and no eelo.

That saves each of them three seconds. Each is a real process, which ends as Python does.
"""

import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

# The variables that Python and those libraries read as they start.
READ_EARLY = ("CUDA", "HIP", "HOME", "LANG", "LC_", "MPL", "NUMBA", "OMP", "PYTHON", "TRITON", "TZ")


def _read_at_import(env):
    return {name: value for name, value in env.items() if name.startswith(READ_EARLY)}


class Forker:
    """Starts its server on first use."""

    def __init__(self, env):
        self._env, self._server = env, None

    def can_run(self, args, env):
        plain = args[0] in ("-m", "-c") or not args[0].startswith("-")
        return plain and _read_at_import(env) == _read_at_import(self._env)

    def run(self, args, env, cwd, timeout):
        """Returns what `subprocess.run` would, with the output captured as text."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, __file__]
        self._server = self._server or subprocess.Popen(command, env=self._env, **pipes)
        with tempfile.TemporaryDirectory() as folder:
            outputs = [os.path.join(folder, name) for name in ("stdout", "stderr")]
            request = [args, dict(env), os.path.abspath(cwd), outputs, timeout]
            print(json.dumps(request), file=self._server.stdin, flush=True)
            status = int(self._server.stdout.readline())
            texts = (Path(path).read_text() for path in outputs)
            return subprocess.CompletedProcess(args, status, *texts)

    def close(self):
        if self._server:
            self._server.communicate()


def _serve():
    """Forks for each request, and returns only in the child, with its arguments."""
    import matplotlib.pyplot  # noqa: F401
    import numba.core.registry
    import numpy as np
    import pandas  # noqa: F401
    import scipy.stats  # noqa: F401
    import torch

    numba.core.registry.cpu_target.target_context.refresh()  # as the first kernel's loading would
    gc.freeze()
    for line in sys.stdin:
        args, env, cwd, outputs, timeout = json.loads(line)
        if child := os.fork():
            signal.signal(signal.SIGALRM, lambda *_, pid=child: os.kill(pid, signal.SIGKILL))
            signal.alarm(timeout)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            signal.alarm(0)
            os.write(1, b"%d\n" % status)
            continue
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        for number, path in enumerate([os.devnull, *outputs]):
            os.dup2(opened := os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
            os.close(opened)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        torch.seed()
        np.random.seed()
        return args
    sys.exit()


if __name__ == "__main__":
    first, *rest = _serve()
    if first == "-m":
        sys.path[0], sys.argv = os.getcwd(), rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.path[0], sys.argv = "", ["-c", *rest[1:]]
        sys.modules["__main__"] = main = type(sys)("__main__")
        exec(rest[0], vars(main))
    else:
        sys.path[0], sys.argv = os.path.dirname(os.path.abspath(first)), [first, *rest]
        runpy.run_path(first, run_name="__main__")
