"""Runs jobs through a real Slurm of one node, which listens on loopback alone."""

import getpass
import os
import shutil
import socket
import subprocess

import pytest
from queueing import GATED, kinds, script, wait_for, wait_until_up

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
AuthInfo=socket={folder}/munge.socket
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


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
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
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setattr("tracking.jobs._slurm.Slurm.pause", 0.2)
    monkeypatch.setattr("tracking.jobs._slurm.LAG_SECONDS", 0)
    places = {"socket": "munge.socket", "key-file": "key", "pid-file": "m.pid", "seed-file": "seed"}
    munge = ["/usr/sbin/munged", "-F", "-f", *(f"--{k}={folder / v}" for k, v in places.items())]
    started = [subprocess.Popen(munge)]
    try:
        wait_for((folder / "munge.socket").exists)
        started += [subprocess.Popen([daemon, "-D"]) for daemon in DAEMONS]
        wait_for(lambda: b"idle" in subprocess.run(["sinfo"], capture_output=True).stdout)
        yield
    finally:
        for process in started:
            with process:
                process.kill()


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
