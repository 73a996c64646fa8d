"""A queue of commands in the store, and a supervisor that runs them.

`submit` and `sweep` add jobs, a `Supervisor` runs them on this machine or on Slurm, and `results`
tabulates the finished ones. docs/jobs.md is the guide.
"""

from ._control import cancel, events, job, jobs, log, note, retry
from ._queue import Event, Job
from ._results import pareto, results
from ._submitting import acknowledged, submit, sweep
from ._suggesting import Suggestion, suggest
from ._supervisor import Supervisor

__all__ = [
    "Event",
    "Job",
    "Suggestion",
    "Supervisor",
    "acknowledged",
    "cancel",
    "events",
    "job",
    "jobs",
    "log",
    "note",
    "pareto",
    "results",
    "retry",
    "submit",
    "suggest",
    "sweep",
]
