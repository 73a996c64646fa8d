"""Runs jobs through a real Slurm of one node, which listens on loopback alone."""

import contextlib
import getpass
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from queueing import GATED, kinds, release, script, wait_for, wait_until_up

from tracking import TrackingError, jobs

pytest.importorskip("submitit")
DAEMONS = [shutil.which(name, path="/usr/sbin:/usr/local/sbin") for name in ("slurmctld", "slurmd")]
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=5
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
MailProg=/bin/true
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def end_steps(config):
    """Ends the job steps of our cluster, which can outlive its daemons."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            variables = (process / "environ").read_bytes().split(b"\0")
            ours = f"SLURM_CONF={config}".encode() in variables
            if ours and (process / "comm").read_text() == "slurmstepd\n":
                os.kill(int(process.name), 9)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Starts Slurm, and gives the path of its configuration."""
    host = socket.gethostname().partition(".")[0]
    if not all(DAEMONS) or os.geteuid():
        pytest.skip("it needs slurm-wlm, and root to start it")
    try:
        address = socket.gethostbyname(socket.gethostname())
    except OSError:
        address = ""
    if not address.startswith("127."):
        pytest.skip("Slurm listens at this machine's name, which is not loopback")
    folder, ports = tmp_path_factory.mktemp("slurm"), (free_port(), free_port())
    text = CONFIG.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
    (folder / "slurm.conf").write_text(text)
    (folder / "key").write_bytes(os.urandom(64))
    env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    places = {"socket": "munge.socket", "key-file": "key", "pid-file": "m.pid", "seed-file": "seed"}
    munge = ["/usr/sbin/munged", "-F", "-f", *(f"--{k}={folder / v}" for k, v in places.items())]
    started = [subprocess.Popen(munge)]
    try:
        wait_for((folder / "munge.socket").exists)
        for daemon, port in zip(DAEMONS, ports, strict=True):  # who calls too soon waits a second
            started.append(subprocess.Popen([daemon, "-D"], env=env))
            wait_for(lambda port=port: is_listening(port))
        wait_for(lambda: b"idle" in subprocess.run(["sinfo"], capture_output=True, env=env).stdout)
        yield env["SLURM_CONF"]
    finally:
        for process in started:
            with process:
                process.kill()
        end_steps(folder / "slurm.conf")


@pytest.fixture
def slurm(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", cluster)
    monkeypatch.setattr("tracking.jobs._backends.Slurm.pause", 0.05)
    monkeypatch.setattr("tracking.jobs._backends.LAG_SECONDS", 0)


@pytest.mark.slow
def test_slurm_runs_fails_cancels_and_loses_jobs(slurm):
    with pytest.raises(TrackingError, match="No Slurm option 'queue'"):
        jobs.Supervisor(slurm={"queue": "all"})
    running, dropped = jobs.submit(script(GATED)), jobs.submit(script(GATED))
    pending, refused = jobs.submit("true"), jobs.submit("true", gpus=8)
    three = jobs.submit(script("import sys; print(sys.argv[1]); sys.exit(3)", "{x}"), {"x": "$a b"})
    supervisor = jobs.Supervisor(slurm={"partition": "all"})
    wait_until_up(running, supervisor)
    (pid, *_) = wait_until_up(dropped, supervisor)
    jobs.cancel(pending), jobs.cancel(running)
    with open(f"/proc/{pid}/stat") as file:
        os.kill(int(file.read().rpartition(")")[2].split()[1]), 9)  # its wrapper
    os.kill(int(pid), 9)
    jobs.Supervisor(slurm={}).work()
    ended = [job.status for job in jobs.jobs().values()]
    assert ended == ["cancelled", "lost", "cancelled", "failed", "failed"]
    assert (jobs.job(three).exit_code, jobs.log(three)) == (3, "$a b\n")
    assert "sbatch" in jobs.job(refused).reason and kinds(three) == [
        "submitted",
        "started",
        "failed",
    ]


def scontrol(*words):
    subprocess.run(["scontrol", *words], check=True)


@pytest.mark.slow
def test_a_job_waits_out_a_drained_partition_and_runs_again_when_requeued(slurm, monkeypatch, root):
    monkeypatch.setattr("tracking.jobs._backends.RETRY_SECONDS", 0)
    orderly = "import os, signal; signal.signal(15, lambda *_: os._exit(0))"
    name, supervisor = jobs.submit(script(orderly + GATED)), jobs.Supervisor(slurm={})
    scontrol("update", "PartitionName=all", "State=DRAIN")
    assert [supervisor.tick() for _ in range(2)] == [1, 1] and jobs.job(name).status == "fresh"
    scontrol("update", "PartitionName=all", "State=UP")
    wait_until_up(name, supervisor)
    number = json.loads((root / "jobs" / name / "1.slurm").read_text())["slurm"]
    scontrol("requeue", number)
    # Slurm would hold it for six seconds, and needs only a later second than the one it ended in.
    state = ["squeue", "--noheader", "--format=%T", f"--jobs={number}"]
    wait_for(lambda: b"PENDING" in subprocess.run(state, capture_output=True).stdout, supervisor)
    scontrol("update", f"JobId={number}", "StartTime=now+1")

    def ran_twice():
        assert jobs.job(name).status == "active"
        return jobs.log(name).count("up") == 2

    wait_for(ran_twice, supervisor)
    release(root, name)
    supervisor.work()
    assert (jobs.job(name).status, jobs.job(name).attempt) == ("succeeded", 1)
    assert kinds(name) == ["submitted", "warning", "started", "warning", "succeeded"]


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """Gives a folder whose `answer` is the body of sbatch, and whose `queued` squeue prints."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "queued").write_text("")
    (folder / "answer").write_text("echo Submitted batch job 7")
    bodies = {"sbatch": f". {folder}/answer", "squeue": f"cat {folder}/queued"}
    for name in ("sbatch", "squeue", "srun", "scancel"):
        (folder / name).write_text(f"#!/bin/sh\n{bodies.get(name, '')}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setattr("tracking.jobs._backends.LAG_SECONDS", 0)
    return folder


@pytest.mark.parametrize(
    ("refusal", "status"),
    [
        ("QOSMaxSubmitJobPerUserLimit", "fresh"),
        ("AssocGrpSubmitJobsLimit", "fresh"),
        ("Socket timed out on send/recv operation", "fresh"),
        ("QOSMaxWallDurationPerJobLimit", "failed"),
    ],
)
def test_only_a_lasting_refusal_fails_jobs(pretend, monkeypatch, root, refusal, status):
    policy = "Job violates accounting/QOS policy (job submit limit, size and/or time limits)"
    calls = pretend / "calls"
    (pretend / "answer").write_text(f"echo >> {calls}; echo '{refusal}\n{policy}' >&2; exit 1")
    names, supervisor = [jobs.submit("true") for _ in range(3)], jobs.Supervisor(slurm={})
    supervisor.tick()
    assert supervisor.tick() == (status == "fresh")
    assert [job.status for job in jobs.jobs().values()] == [status] * 3
    assert len(calls.read_text()) == (1 if status == "fresh" else 3)
    if status == "fresh":
        assert not list((root / "jobs").glob("*/slurm/*"))
        monkeypatch.setattr("tracking.jobs._backends.RETRY_SECONDS", 0)
        supervisor.tick()
        (pretend / "answer").write_text("echo Submitted batch job 7")
        assert supervisor.tick() == 3
        assert [job.attempt for job in jobs.jobs().values()] == [1, 1, 1]
        assert kinds(names[0]) == ["submitted", "warning", "started"]


def on_a_node(start, stem, **variables):
    code = "import sys; from tracking.jobs import _wrapper; _wrapper.on_slurm(sys.argv[1])"
    return start("-c", code, stem, env=os.environ | variables)


@pytest.mark.slow
def test_a_stopped_job_fails_only_when_slurm_drops_it_and_never_runs_after(pretend, start, root):
    name, supervisor = jobs.submit(script(GATED)), jobs.Supervisor(slurm={})
    (pretend / "queued").write_text("7")
    supervisor.tick()
    node = on_a_node(start, stem := root / "jobs" / name / "1", SLURM_JOB_ID="7")
    wait_until_up(name)
    node.terminate(), node.wait()
    release(root, name)
    assert on_a_node(start, stem, SLURM_JOB_ID="8", SLURM_RESTART_COUNT="1").wait() == 0
    assert supervisor.tick() == 1
    (pretend / "queued").write_text("")
    assert supervisor.tick() == 0 and jobs.job(name).reason == "was stopped by SIGTERM"
    assert on_a_node(start, stem, SLURM_JOB_ID="7", SLURM_RESTART_COUNT="1").wait() == 0
    assert jobs.log(name).count("up") == 1


@pytest.mark.filterwarnings("ignore::tracking.DamageWarning")
def test_a_job_whose_slurm_id_is_torn_is_followed_to_its_end(pretend, root):
    name, supervisor = jobs.submit("true"), jobs.Supervisor(slurm={})
    (pretend / "queued").write_text("7")
    supervisor.tick()
    for suffix in ("slurm", "started"):
        (root / "jobs" / name / f"1.{suffix}").write_text('{"slu')
    assert supervisor.tick() == 1
    (pretend / "queued").write_text("")
    assert supervisor.tick() == 0 and jobs.job(name).status == "lost"
