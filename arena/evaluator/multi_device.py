"""Shares an evaluation among several devices, with a thread for each."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator, Sequence

import torch

from .matches import Matches
from .results import Counts
from .runner import Evaluation, Runner, Step


def play(
    evaluation: Evaluation,
    tasks: list[Matches],
    counts: Counts,
    devices: Sequence[torch.device],
    *,
    whole_tasks: bool,
) -> Iterator[Step]:
    """Yields what `Runner.play` does. A device takes the next task when it is free."""
    steps: queue.SimpleQueue[Step | None] = queue.SimpleQueue()
    waiting, stopping = iter(tasks), threading.Event()
    errors: list[BaseException] = []

    def work(device: torch.device, runner: Runner) -> None:
        try:
            with torch.cuda.device(-1 if device.index is None else device.index):
                for step in runner.play(waiting):
                    steps.put(step)
                    if stopping.is_set():
                        break
        except BaseException as error:
            errors.append(error)
            stopping.set()
        finally:
            steps.put(None)

    runners = (
        Runner(evaluation, counts.add_part(), i, whole_tasks=whole_tasks)
        for i in range(len(devices))
    )
    threads = [threading.Thread(target=work, args=x) for x in zip(devices, runners, strict=True)]
    running = len(threads)
    try:
        for thread in threads:
            thread.start()
        while running:
            try:
                step = steps.get()
            except KeyboardInterrupt as error:
                errors.append(error)
                stopping.set()
                continue
            if step is None:
                running -= 1
            else:
                yield step
    finally:
        stopping.set()
        for thread in threads:
            if thread.is_alive():
                thread.join()
    if errors:
        raise errors[0]
