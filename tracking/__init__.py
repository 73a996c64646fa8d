"""A registry of training runs, with their stats, snapshots and logs, in plain files.

Everything lives in one folder, the store, which `files.root` finds. `runs` creates and finds runs.
`stats`, `storage`, `logs` and `archive` write and read a run's channels, snapshots, log and source
code. docs/tracking.md is the guide.
"""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so a process that only logs starts sooner.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
