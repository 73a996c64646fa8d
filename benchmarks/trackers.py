"""One timed task for one tracker, in a process of its own. The peers have their own environment.

Usage: trackers.py TRACKER TASK FOLDER RUNS POINTS. It prints the seconds taken,
leaving out imports. Each tracker writes as its users would, and reads by its quickest way.
"""

import os
import struct
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

for switch in (
    "DO_NOT_TRACK",
    "MLFLOW_DISABLE_TELEMETRY",
    "HF_HUB_DISABLE_TELEMETRY",
    "HF_HUB_OFFLINE",
):
    os.environ[switch] = "1"
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"


def params(i):
    return {"boardsize": 7, "width": 2 ** (i % 8), "depth": i % 5, "lr": 0.001}


class Tracker:
    def fill(self, i, points):
        with self.run(i) as log:
            for step in range(points):
                log(step, step / 2)

    def settle(self):
        """Does, untimed, whatever makes later reading quickest."""


class Eelo(Tracker):
    def __init__(self, folder):
        os.environ["TRACKING_ROOT"] = folder
        with suppress(ImportError):  # which pyarrow leaves until pandas first gives it text
            import pyarrow.pandas_compat
            import pyarrow.vendored.version  # noqa: F401
        import tracking._store.runs.run_table
        import tracking.stats._frames

        self.runs, self.stats = tracking.runs, tracking.stats

    @contextmanager
    def run(self, i):
        mean = self.stats.mean
        with self.stats.to_run(self.runs.new_run(description="main/7", params=params(i))):
            yield lambda step, value: mean("loss", value, step=step)

    def time_ten(self, points, *, as_dict):
        """Returns the seconds to log ten numbers at each step, as one dict or by ten calls."""
        names, log, mean = [f"loss/{i}" for i in range(10)], self.stats.log, self.stats.mean
        with self.runs.start():
            log(dict.fromkeys(names, 0.0), step=0)
            start = time.perf_counter()
            for step in range(1, points + 1):
                if as_dict:
                    log({name: 0.5 for name in names}, step=step)  # noqa: C420
                else:
                    for name in names:
                        mean(name, 0.5, step=step)
            return time.perf_counter() - start

    def list(self):
        return len(self.runs.pandas())

    def read(self):
        return int(self.stats.compare("main/*", "loss", rule=None, by="step").count().sum())

    def read_one(self, run):
        return len(self.stats.pandas(run, "loss", rule=None))


class Bare(Tracker):
    """The floor for logging: one packed record, and one system call."""

    def __init__(self, folder):
        self.folder = folder

    @contextmanager
    def run(self, i):
        fd = os.open(f"{self.folder}/{i}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        pack = struct.Struct("<qqdd").pack
        yield lambda step, value: os.write(fd, pack(time.time_ns(), step, value, 1))
        os.close(fd)


class MLflow(Tracker):
    def __init__(self, folder):
        import mlflow
        import mlflow.store.tracking.sqlalchemy_store

        self.mlflow = mlflow
        self.client = mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db")

    @contextmanager
    def run(self, i):
        self.id = self.client.create_run("0").info.run_id
        given = [self.mlflow.entities.Param(key, str(value)) for key, value in params(i).items()]
        self.client.log_batch(self.id, params=given)
        yield lambda step, value: self.client.log_metric(self.id, "loss", value, step=step)
        self.client.set_terminated(self.id)

    def fill(self, i, points):
        with self.run(i):
            metrics = [self.mlflow.entities.Metric("loss", s / 2, s, s) for s in range(points)]
            self.client.log_batch(self.id, metrics)

    def list(self):
        return len(self.client.search_runs(["0"], max_results=50_000))

    def read(self):
        ids = [run.info.run_id for run in self.client.search_runs(["0"], max_results=50_000)]
        return sum(len(self.client.get_metric_history(run, "loss")) for run in ids)


class Aim(Tracker):
    def __init__(self, folder):
        import aim
        import aim.sdk.index_manager
        import aim.sdk.types
        import sqlalchemy.dialects.sqlite  # noqa: F401, which Aim leaves until it opens a repository

        self.aim, self.folder, self.repo = aim, folder, None

    @contextmanager
    def run(self, i):
        self.repo = self.repo or self.aim.Repo(self.folder, init=True)
        run = self.aim.Run(
            repo=self.repo, system_tracking_interval=None, capture_terminal_logs=False
        )
        run["hparams"] = params(i)
        yield lambda step, value: run.track(value, "loss", step)
        run.close()

    def settle(self):
        manager = self.aim.sdk.index_manager.RepoIndexManager.get_index_manager(self.repo)
        for run in self.repo.list_all_runs():
            manager.index(run)

    def list(self):
        return len([run["hparams"] for run in self.aim.Repo(self.folder).iter_runs()])

    def read(self):
        quiet = self.aim.sdk.types.QueryReportMode.DISABLED
        found = self.aim.Repo(self.folder).query_metrics("metric.name == 'loss'", report_mode=quiet)
        return sum(len(metric.values.sparse_numpy()[1]) for metric in found.iter())


class Trackio(Tracker):
    def __init__(self, folder):
        os.environ["TRACKIO_DIR"] = folder
        import trackio.sqlite_storage

        self.trackio, self.storage = trackio, trackio.sqlite_storage.SQLiteStorage

    @contextmanager
    def run(self, i):
        off = {"embed": False, "auto_log_gpu": False, "auto_log_cpu": False}
        run = self.trackio.init("main", name=f"run{i}", config=params(i), **off)
        yield lambda step, value: run.log({"loss": value}, step)
        run.finish()

    def fill(self, i, points):
        metrics = [{"loss": step / 2} for step in range(points)]
        self.storage.bulk_log("main", f"run{i}", metrics, list(range(points)), config=params(i))

    def list(self):
        return len([run.config for run in self.trackio.Api().runs("main")])

    def configs(self):
        """One query through its internal storage class: params alone, with no times or status."""
        return len(self.storage.get_all_run_configs("main"))

    def read(self):
        wanted = [
            {"run": r["name"], "run_id": r["id"]} for r in self.storage.get_run_records("main")
        ]
        return sum(len(run["logs"]) for run in self.storage.get_logs_batch("main", wanted))


class TensorBoard(Tracker):
    def __init__(self, folder):
        from tensorboard.backend.event_processing import event_file_loader
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.plugins.hparams import metadata, summary_v2
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self.folder, self.writer, self.loader = Path(folder), EventFileWriter, event_file_loader
        self.event, self.summary = event_pb2.Event, summary_pb2.Summary
        self.hparams, self.metadata = summary_v2.hparams_pb, metadata

    @contextmanager
    def run(self, i):
        writer = self.writer(str(self.folder / str(i)))
        writer.add_event(self.event(summary=self.hparams(params(i))))

        def log(step, value):
            summary = self.summary(value=[self.summary.Value(tag="loss", simple_value=value)])
            writer.add_event(self.event(wall_time=time.time(), step=step, summary=summary))

        yield log
        writer.close()

    def _values(self, path):
        for event in self.loader.LegacyEventFileLoader(str(path)).Load():
            yield from event.summary.value

    def list(self):
        firsts = (next(self._values(path)) for path in self.folder.glob("*/events.*"))
        parse = self.metadata.parse_session_start_info_plugin_data
        return len([parse(value.metadata.plugin_data.content).hparams for value in firsts])

    def read(self):
        values = (v for path in self.folder.glob("*/events.*") for v in self._values(path))
        return len([value.simple_value for value in values if value.tag == "loss"])


def main(name, task, folder, runs, points):
    runs, points = int(runs), int(points)
    tracker = {kind.__name__: kind for kind in Tracker.__subclasses__()}[name](folder)
    if task == "log":
        with tracker.run(0) as log:
            log(0, 0.0)
            start = time.perf_counter()
            for step in range(1, points + 1):
                log(step, 0.5)
            return time.perf_counter() - start
    if task in ("dict", "means"):
        return tracker.time_ten(points, as_dict=task == "dict")
    one = os.listdir(f"{folder}/runs")[0] if task == "read_one" else None
    start = time.perf_counter()
    if task == "fill":
        for i in range(runs):
            tracker.fill(i, points)
        tracker.settle()
    elif task == "read_one":
        assert all(tracker.read_one(one) == points for _ in range(100))
    else:
        found, expected = getattr(tracker, task)(), runs * (points if task == "read" else 1)
        assert found == expected, f"{name} found {found} of {expected}"
    return time.perf_counter() - start


if __name__ == "__main__":
    print(f"\nSeconds: {main(*sys.argv[1:])}")
