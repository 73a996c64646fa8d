import argparse
import copy
import dataclasses
import io
import json
import os
import pickle
import signal
import socket
import subprocess
import threading
import time

import numpy as np
import pytest
import torch
from PIL import Image

from tracking import TrackingError, files, logs, maintenance, runs, stats, storage
from tracking._cli.listing import summarize_channels
from tracking._store.runs import liveness
from tracking.cards import _facts
from tracking.stats._reading import read_last_value

HEAD = "import logging, os, signal, sys, time\nfrom tracking import runs, stats\n"


def values(run, name):
    return stats.pandas(run, name, by="step").to_dict()


def statuses():
    return [(runs.info(run)["description"], runs.status(run)) for run in runs.select("*")]


def choose_lines(script, side):
    """Returns a script as it was, for "-", or as it is after moving, for "+"."""
    return "\n".join(line[2:] for line in script.splitlines() if line[:1] in (" ", "", side))


TENSORBOARD = """
  import matplotlib.pyplot as plt, torch
- from torch.utils.tensorboard import SummaryWriter
+ from tracking import runs, stats
  torch.manual_seed(0)
  model, x = torch.nn.Linear(4, 8), torch.randn(16, 4)
  optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
- writer = SummaryWriter("events")
+ writer = runs.start(description="events")
- writer.add_text("about", "a **linear** model", 0)
+ stats.log({"about": "a **linear** model"}, step=0)
  for step in range(5):
      loss = model(x).square().mean()
      optimizer.zero_grad(), loss.backward(), optimizer.step()
-     writer.add_scalar("train/loss", loss, step)
+     stats.log({"train/loss": loss}, step=step)
-     writer.add_scalars("norm", {"w": model.weight.norm(), "b": model.bias.norm()}, step)
+     stats.log({"norm": {"w": model.weight.norm(), "b": model.bias.norm()}}, step=step)
-     writer.add_histogram("weight", model.weight, step)
+     stats.histogram("weight", model.weight, step=step)
      writer.flush()
- writer.add_image("inputs", x.sigmoid().reshape(1, 8, 8).expand(3, 8, 8), step)
+ stats.log({"inputs": x.sigmoid().reshape(1, 8, 8).expand(3, 8, 8)}, step=step)
  figure = plt.figure(figsize=(1, 1))
  plt.plot(x[0])
- writer.add_figure("plot", figure, step)
+ stats.log({"plot": figure}, step=step)
- writer.add_hparams({"lr": 0.1}, {"final": loss.item()}, run_name="hparams")
+ writer.config.update({"lr": 0.1}), stats.log({"final": loss.item()})
  writer.close()
"""


@pytest.mark.slow
def test_a_summary_writer_script_moves(python, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for side in "-+":
        python("-c", choose_lines(TENSORBOARD, side), cwd=tmp_path)
    theirs = EventAccumulator(str(tmp_path / "events")).Reload()
    assert statuses() == [("events", "finished")] and runs.info(-1)["params"] == {"lr": 0.1}
    places = {"train/loss": ("", "train/loss"), "norm/w": ("norm_w", "norm")}
    for name, (folder, tag) in (places | {"final": ("hparams", "final")}).items():
        events = EventAccumulator(str(tmp_path / "events" / folder)).Reload().Scalars(tag)
        assert list(values(-1, name).values()) == pytest.approx([e.value for e in events])
    last, ours = theirs.Histograms("weight")[-1], stats.records(-1, "weight").iloc[-1]
    expected = last.step, last.histogram_value.max, last.histogram_value.num
    assert (ours["step"], ours["max"], ours["counts"].sum()) == expected
    for name in ("inputs", "plot"):
        (event,) = theirs.Images(name)
        data = event.encoded_image_string, files.get(-1, name, step=event.step).path.read_bytes()
        a, b = (np.asarray(Image.open(io.BytesIO(d)).convert("RGB"), int) for d in data)
        assert np.abs(a - b).max() <= 1  # TensorBoard rounds down
    assert files.get(-1, "about").path.read_text() == "a **linear** model"


WANDB = """
  import argparse, numpy as np, torch
- import wandb
+ from tracking import runs, stats
  args = argparse.Namespace(lr=0.5, epochs=3, activation=torch.nn.Tanh)
- run = wandb.init(project="demo", name="first", config=args)
+ run = wandb = runs.start(description="demo/first", params=args)
  config = wandb.config
  model = torch.nn.Sequential(torch.nn.Linear(2, run.config.epochs), args.activation())
  wandb.config.update({"n_params": 6}, allow_val_change=True)
  config.seed = 7
  for epoch in range(config.epochs):
      wandb.log({"loss": torch.tensor(config["lr"]) ** epoch, "val": {"acc": epoch / 4}})
- wandb.log({"board": wandb.Image(np.eye(4) * 255), "h": wandb.Histogram(np.arange(9))}, step=10)
+ stats.log({"board": np.eye(4)[..., None], "h": np.arange(9)}, step=10)
  run.log({"test": config.get("seed")}, step=11)
  torch.save({"run": run, "lr": config.lr}, f"{run.name}.pt")
  wandb.finish()
"""


@pytest.mark.slow
def test_a_wandb_script_moves(python, tmp_path):
    python("-c", choose_lines(WANDB, "+"), cwd=tmp_path)
    assert statuses() == [("demo/first", "finished")]
    params = {"lr": 0.5, "epochs": 3, "activation": "Tanh", "n_params": 6, "seed": 7}
    assert runs.info(run := runs.resolve(-1))["params"] == params
    assert values(run, "loss") == {0: 1, 1: 0.5, 2: 0.25} and values(run, "test") == {11: 7}
    assert values(run, "val/acc") == {0: 0, 1: 0.25, 2: 0.5}
    assert stats.pandas(run, "h", "mean", by="step").to_dict() == pytest.approx({10: 4})
    with Image.open(files.get(run, "board", step=10)) as image:
        assert np.array_equal(image, np.eye(4) * 255)
    assert torch.load(tmp_path / f"{run}.pt")["run"] == run


@pytest.mark.usefixtures("quick_runs")
def test_the_config_has_the_values_as_given_and_the_run_is_a_name():
    model = dataclasses.make_dataclass("Model", ["width"])(8)
    given = {"model": model, "password": "correct-horse", "act": torch.nn.ReLU}
    kinds = dict, argparse.Namespace, dataclasses.make_dataclass("Config", list(given))
    for kind in kinds:
        with pytest.warns(UserWarning, match="secret"):
            started = runs.start(params=kind(**given))
        with started as run:
            assert dict(run.config) == given | {"model": {"width": 8}}
            assert pickle.loads(pickle.dumps(run.config)).act is torch.nn.ReLU
            assert not hasattr(run.config, "lr")
            del run.config["model"]
            with pytest.raises(TrackingError, match="pickling"):
                run.config.bad = object()
            storage.save_snapshot(run, {"run": run}, source=run)
            assert runs.select(run) == [run] and runs.status(run) == "running"
        assert runs.info(run)["params"] == {"password": "[redacted]", "act": "ReLU"}
        assert storage.load_snapshot(run, 0) == {"run": run} and "bad" not in run.config
    assert runs.lineage(runs.new_run(parent=run))[0] == run
    with pytest.raises(TrackingError, match="has ended"):
        run.log({"x": 1})
    with pytest.raises(TrackingError, match="rename config="):
        runs.start(config=given)


@pytest.mark.usefixtures("quick_runs")
def test_the_stored_params_are_those_of_the_runs_own_config():
    given = {"envs": 8, "opt": {"b": 1}, "layers": [1]}
    with runs.start(params=given) as run:
        config = run.config
        assert json.loads(json.dumps(config)) == vars(argparse.Namespace(**vars(config))) == given
        pickled = pickle.loads(pickle.dumps(config))
        for other in (copy.copy(config), copy.deepcopy(config), config.copy(), pickled):
            other.envs = other.opt["b"] = 0
            del other["layers"]
        given["opt"]["b"] = 9  # as a sweep does, for its next trial
        config |= {"x": 1, "y": 2}
        config.pop("x"), config.popitem(), config.setdefault("z", []).append(3)
        config.opt["c"] = 2
        stats.mean("loss", 1.0, step=0)
        expected = {"envs": 8, "opt": {"b": 1, "c": 2}, "layers": [1], "z": [3]}
        assert runs.info(run)["params"] == config == expected
        torch.save(dict(config), saved := io.BytesIO())
        assert torch.load(io.BytesIO(saved.getvalue())) == expected
        config.layers.append(2)
    for change in (config.clear, lambda: config.update(envs=1)):
        with pytest.raises(TrackingError, match="has ended, with its `with` block"):
            change()
    assert runs.info(run)["params"] == config == expected | {"layers": [1, 2]}


@pytest.mark.usefixtures("quick_runs")
def test_a_change_inside_a_param_is_stored_while_the_run_goes_on(monkeypatch):
    monkeypatch.setattr(liveness, "HEARTBEAT_SECONDS", 0.01)
    with runs.start(params={"layers": []}) as run:
        run.config.layers.append(1)
        assert any(runs.info(run)["params"]["layers"] or time.sleep(0.01) for _ in range(6000))


@pytest.mark.usefixtures("quick_runs")
def test_errors_say_what_to_write_and_a_description_names_its_run():
    first, second = runs.start(description="trial/1"), runs.start(description="trial/2")
    stats.log({"x": 1})
    with pytest.raises(TrackingError, match="takes no quiet=; write run.finish"):
        second.finish(quiet=True)
    with pytest.raises(TrackingError, match="since runs.start was called again"):
        first.log({"x": 1})
    advice = {"summary": "run.log", "id": "run.name", "dir": "files.add", "watch": "histogram"}
    for name, text in (advice | {"define_metric": "step=", "add_scalar": "run.log"}).items():
        with pytest.raises(AttributeError, match=f"no '{name}'; .*{text}"):
            getattr(first, name)
    with pytest.raises(AttributeError, match=r"dict\(run.config\)"):
        first.config.as_dict()
    stats.delete("trial/2", "x")
    assert runs.status("trial/2") == "finished" and not stats.channels(second)
    runs.new_run(description="trial/1"), runs.new_run("named"), runs.new_run(description="named")
    assert runs.resolve("named").endswith("-named")
    for text, complaint in {"trial/1": "2 runs have the description", "": "No run"}.items():
        with pytest.raises(TrackingError, match=complaint):
            runs.resolve(text)


@pytest.mark.usefixtures("quick_runs")
@pytest.mark.parametrize("metadata", [{}, {"step": 2}])
def test_a_means_last_value_is_that_of_its_last_point(metadata):
    with runs.start() as run:
        for step, x in [(0, 7), (1, 0), (1, 10)]:
            stats.log({"loss": x}, step=step)
        stats.mean("loss", 0, count=0, step=2)
        storage.save_snapshot(run, {"w": torch.ones(1)}, **metadata)
    with pytest.warns(_facts.CardWarning):
        (shown,) = _facts.gather(run, -1)["metrics"]
    assert (read_last_value(run, "loss"), shown["value"], shown["step"]) == (5, 5, 1)
    assert summarize_channels(run).values.tolist() == [["loss", "mean", 4, 1, 5]]


HANDLE = "signal.signal(signal.SIGTERM, lambda *_: sys.exit({})); "
TERMINATE = "os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [
        ("pass", 0, "finished"),
        ("sys.exit(0)", 0, "finished"),
        ("return 1", 1, "failed"),
        ("raise SystemExit(10)", 10, "failed"),
        ("sys.exit('no data')", 1, "failed"),
        ("try: sys.exit(1)\n    except SystemExit: pass", 0, "finished"),
        ("sys.excepthook = print; 1 / 0", 1, "failed"),
        ("try: 1 / 0\n    finally: run.finish()", 1, "failed"),
        ("run.finish(); return 1", 1, "finished"),
        ("import atexit; atexit.register(run.finish); return 3", 3, "failed"),
        ("import atexit; atexit.register(run.finish)", 0, "finished"),
        ("run.finish(exit_code=2)", 0, "failed"),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, "killed"),
        (TERMINATE, -signal.SIGTERM, "killed"),
        (HANDLE.format(0) + TERMINATE, 0, "finished"),
        (HANDLE.format(3) + TERMINATE, 3, "failed"),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, "killed"),
    ],
)
def test_the_status_says_how_the_program_ended(python, monkeypatch, tmp_path, ending, code, status):
    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "it's a $(store)"))
    main = "def main():\n    run = runs.start()\n    for x in (1., 2.): stats.log({'x': x})\n"
    done = python("-c", f"{HEAD}{main}    {ending}\nsys.exit(main())", status=code, cwd=tmp_path)
    assert runs.status(-1) == status and values(-1, "x") == {0: 1, 1: 2}
    assert logs.read(-1).count("in main\n\tZeroDivisionError") == ("1 / 0" in ending)
    assert "tracking" not in done.stderr


def test_a_point_can_be_read_while_its_program_is_idle(start):
    code = f"{HEAD}runs.start(); stats.log({{'x': 1.}}); stats.log({{'x': 2.}}); input('logged\\n')"
    process = start("-c", code, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"logged\n"
    assert values(-1, "x") == {0: 1, 1: 2} and runs.status(-1) == "running"


@pytest.mark.slow
def test_the_programs_own_logging_and_exit_handlers_work_as_before(python):
    code = """
import atexit
atexit.register(lambda: stats.log({"late": 1}))
runs.start()
logging.getLogger("a").warning("early"), logging.getLogger("a").info("unseen")
logging.basicConfig(level="INFO", format="> %(message)s")
logging.info("later")
logging.getLogger("a").propagate = False
logging.getLogger("a.b").info("kept from the root")
"""
    assert python("-c", HEAD + code, fresh=True).stderr == "early\n> later\n"
    assert [line.split()[-1] for line in logs.read(-1).splitlines()] == ["early", "later"]
    assert values(-1, "late") == {0: 1} and runs.status(-1) == "finished"


@pytest.mark.usefixtures("quick_runs")
def test_a_second_start_ends_the_first_but_not_another_threads():
    first = runs.start(description="a")
    stats.log({"x": 1})
    with pytest.raises(TrackingError):
        runs.start(params=3)
    assert runs.status(first) == "running"
    with pytest.raises(KeyError), runs.start(description="b") as second:

        def train():
            with runs.start(description="c"):
                stats.log({"x": 3})

        for work in (train, lambda: stats.log({"x": 2})):
            (thread := threading.Thread(target=work)).start()
            thread.join()
        raise KeyError("width")
    assert statuses() == [("a", "finished"), ("b", "failed"), ("c", "finished")]
    assert [values(i, "x") for i in range(3)] == [{0: 1}, {0: 2}, {0: 3}]
    assert "KeyError" in logs.read(second) and not logs.read(first)
    with pytest.raises(TrackingError, match="No run to log to"):
        stats.log({"x": 4})


WORKERS = """
import multiprocessing, threading, torch

class Data(torch.utils.data.Dataset):
    def __len__(self): return 4
    def __getitem__(self, i): return stats.log({"read": i}, step=i) or i

def trial(name, divisor):
    runs.start(description=name)
    stats.log({"x": 1 / divisor})

run = runs.start(description="main", params={"seed": 0})
list(torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork"))
Process = multiprocessing.get_context("fork").Process
for kind, divisor in [(Process, 1), (Process, 0), (threading.Thread, 0), (threading.Thread, 1)]:
    (worker := kind(target=trial, args=("trial", divisor))).start()
    worker.join()
if not os.fork():
    run.config.seed = 1
    sys.exit(1)
os.wait()
print(runs.status(run))
stats.log({"x": 5}, step=0)
"""


@pytest.mark.slow
def test_workers_log_to_the_run_or_start_their_own(python):
    assert python("-c", HEAD + WORKERS).stdout == "running\n"
    trials = [("trial", status) for status in ("finished", "failed", "failed", "finished")]
    assert statuses() == [("main", "finished"), *trials]
    assert values(0, "read") == {i: i for i in range(4)} and values(0, "x") == {0: 5}
    assert runs.info(0)["params"] == {"seed": 0}
    assert ["ZeroDivision" in logs.read(i) for i in range(5)] == [False, False, True, True, False]


@pytest.mark.slow
def test_in_ipython_the_last_cell_that_logged_decides(python, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    log = "stats.log({'x': 1.0})"
    train = "for i in range(3): stats.log({{'x': {0} + i}}, 10 * i), stats.log({{'y': {0} + i}})\n"
    notebooks = {
        "failed": [f"{log}; 1 / 0", "print(1)"],
        "finished a typo": [log, "pritn(1)"],
        "finished mended": [f"{log}; 1 / 0", log],
        "failed early": ["1 / 0"],
        "killed": [log, f"{log}; raise KeyboardInterrupt"],
        "finished again": [
            train.format(100) + "raise KeyboardInterrupt",
            train.format(0),
            "stats.log({'x': 7})",
        ],
        "finished in blocks": [
            f"with stats.to_run(-1): stats.log({{'x': {x}}}, step=0), stats.log({{'y': {x}}}, 0)"
            for x in (1, 3)
        ],
        "finished last": [log, "pritn(1)"],
    }
    cells = [HEAD]
    for name, later in notebooks.items():
        cells += [f"runs.start(description={name!r})", *later]
    shell = "from IPython import InteractiveShell as S\nshell = S.instance()\n"
    python("-c", f"{shell}for cell in {cells!r}: shell.run_cell(cell)")
    assert statuses() == [(name, name.split()[0]) for name in notebooks]
    assert "ZeroDivisionError" in logs.read(0) and not logs.read(1)
    assert values("finished again", "x") == {0: 0, 10: 1, 20: 2, 21: 7}
    assert values("finished again", "y") == {0: 0, 10: 1, 20: 2}
    assert values("finished in blocks", "x") == {0: 3}
    assert values("finished mended", "x") == {0: 1, 1: 1} and maintenance.check() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "curves"),
    [
        ([(1, 0), (2, 1)], [(2, 1), (2, 2)], [[0], [1, 11], [12]]),
        ([(1, 0), (1, 1)], [(1, 1)], [[0], [1], [11]]),  # which skips what is done
        ([(1, 0), (1, 1)], [(1, 0)], [[0], [1], [10]]),  # which starts over
        ([(1, 0), (2, 1)], [(1, 2)], [[0], [1], [12]]),
    ],
)
def test_a_requeued_job_continues_only_what_is_surely_its_run(python, root, before, after, curves):
    code = f"""
again = int(os.environ.get("SLURM_RESTART_COUNT", 0))
for lr, seed in {after} if again else {before}:
    runs.start(params={{"lr": lr}}).config.update(seed=seed), stats.log({{"x": 10 * again + seed}})
again or os.kill(os.getpid(), signal.SIGKILL)
"""
    env = os.environ | {"SLURM_JOB_ID": "7", "TRACKING_JOB": "job", "TRACKING_ATTEMPT": "1"}
    (root / "jobs/job").mkdir(parents=True)
    python("-c", HEAD + code, env=env, status=-signal.SIGKILL)
    python("-c", HEAD + code, env=env | {"SLURM_RESTART_COUNT": "1"})
    assert [values(i, "x") for i in runs.select("*")] == [dict(enumerate(xs)) for xs in curves]
    assert list(runs.pandas()["seed"]) == [xs[0] % 10 for xs in curves]
    assert sorted(os.listdir(root / "jobs/job/1.runs")) == sorted(runs.select("*"))
    python("-c", HEAD + code, env=env | {"SLURM_RESTART_COUNT": "1", "SLURM_JOB_ID": "8"})
    assert len(runs.select("*")) == 3 + len(after) and maintenance.check() == []


@pytest.fixture
def torchrun(tmp_path):
    """Returns the arguments for a launch of some code. Every launch has one port, and no id."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    helpers = """
rank, again = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
def wait_for(test):
    for _ in range(6000):
        if test(): return
        time.sleep(0.02)
    raise TimeoutError
"""

    def list_arguments(code, *options):
        (tmp_path / "train.py").write_text(HEAD + helpers + code)
        address = "--master-addr=127.0.0.1", f"--master-port={port}", f"--log-dir={tmp_path}"
        return "-m", "torch.distributed.run", *address, *options, str(tmp_path / "train.py")

    return list_arguments


RANKS = """
import torch.distributed as dist
if rank == 0:  # it comes when the other has been and gone
    wait_for(lambda: os.path.exists("gone"))
run = runs.start(description="first", params={"seed": rank})
run.config.update({"rank": rank})
for step in range(3):
    stats.log({"loss": step + 10 * rank, "lr": 0.5}, step=step)
stats.log({"counted": rank})
run.finish()
open("gone", "w").close()
if rank == 0:
    runs.start(description="alone")
dist.init_process_group("gloo")
runs.start(description="second"), stats.log({"x": rank}, step=0)
dist.barrier()
runs.start(description=f"seed{rank}", params={"seed": None}).config.seed = rank
stats.log({"x": rank}, step=0)
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_the_ranks_of_a_launch_make_one_run(python, torchrun, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    python(*torchrun(RANKS, "--nproc-per-node=2"), cwd=tmp_path)
    names = "alone", "first", "second", "seed0", "seed1"
    assert sorted(statuses()) == [(name, "finished") for name in names]
    assert [values(name, "x") for name in names[2:]] == [{0: 0.5}, {0: 0}, {0: 1}]
    assert runs.info("seed1")["params"] == {"seed": 1} and not stats.channels("alone")
    assert runs.info(run := runs.resolve(0))["params"] == {"seed": 0, "rank": 0}
    assert values(run, "loss") == {0: 5, 1: 6, 2: 7} and read_last_value(run, "loss") == 7
    assert values(run, "lr") == {0: 0.5, 1: 0.5, 2: 0.5}
    assert values(run, "counted") == {2: 0} and values(run, "rank1/counted") == {2: 1}


def as_rank(rank):
    return os.environ | {"TORCHELASTIC_RUN_ID": "none", "RANK": str(rank)}


def test_blocks_of_a_rank_that_overlap_another_ranks_go_on_counting(python):
    code = f"""{HEAD}
for epoch in range(2):
    with stats.to_run(-1):
        stats.log({{"x": epoch}})
for x in (10, 20):
    with stats.to_run(-1, resume_step=5):
        stats.log({{"y": x}}, step=6)
"""
    with stats.to_run(run := runs.new_run(), resume_step=5):  # as rank 0, which is slow to leave
        python("-c", code, env=as_rank(1))
    assert values(run, "rank1/x") == {0: 0, 1: 1} and values(run, "y") == {6: 20}


@pytest.mark.parametrize("faster", [0, 1])
def test_a_ranks_count_does_not_jump_to_a_faster_ranks(python, faster):
    run = runs.new_run()
    code = HEAD + "with stats.to_run(-1):\n    for x in {}: stats.log({{'x': x}})"
    slower = 1 - faster
    for rank, xs in [(slower, [0]), (faster, range(9)), (slower, [1, 2])]:
        python("-c", code.format(xs), env=as_rank(rank))
    assert values(run, "rank1/x" if slower else "x") == {0: 0, 1: 1, 2: 2}


def test_a_block_inside_a_started_run_shares_its_count_of_steps():
    with runs.start() as run:
        stats.log({"x": 0})
        with stats.to_run(run):
            stats.log({"x": 1})
        stats.log({"x": 2})
    assert values(run, "x") == {0: 0, 1: 1, 2: 2}


FAILING = """
run = runs.start(description="main")
for step in range(again, 3):
    stats.log({"x": 100 * again + rank}, step=step)
open(f"logged-{run}-{again}-{rank}", "w").close()
if rank == 1 and not again:
    wait_for(lambda: os.path.exists(f"logged-{run}-0-0"))
    1 / 0
time.sleep(0 if again else 100)
"""


@pytest.mark.extended
def test_a_failed_rank_fails_the_run_unless_a_restart_mends_it(python, torchrun, tmp_path):
    python(*torchrun(FAILING, "--nproc-per-node=2"), cwd=tmp_path, status=1)
    elastic = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    python(*torchrun(FAILING, "--nproc-per-node=2", "--max-restarts=1", *elastic), cwd=tmp_path)
    assert statuses() == [("main", "failed"), ("main", "finished")]
    assert values(0, "x") == {0: 0.5, 1: 0.5, 2: 0.5} and "ZeroDivisionError" in logs.read(0)
    assert values(1, "x") == {0: 0.5, 1: 100.5, 2: 100.5}


@pytest.mark.extended
def test_two_nodes_make_one_run_and_a_ranks_own_program_another(start, torchrun):
    code = f"""
import subprocess
runs.start(description="main"), stats.log({{"x": rank}}, step=0)
rank or subprocess.run([sys.executable, "-c", {HEAD + "runs.start(description='child')"!r}])
"""
    commands = [torchrun(code, "--nnodes=2", f"--node-rank={node}") for node in range(2)]
    nodes = [start(*command) for command in commands]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert statuses() == [("main", "finished"), ("child", "finished")]
    assert values(0, "x") == {0: 0.5}
