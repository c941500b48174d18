"""A real Slurm of one node, inside a network namespace of its own."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import DEADLINE_S, wait_until
from namespaces import Host

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={node}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName={node} NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, host, home):
        self.host = host
        self.settings = [f"SLURM_CONF={home}/slurm.conf"]
        self.enter = [*host.enter, "env", *self.settings]

    def run(self, *words, **keywords):
        return self.host.run("env", *self.settings, *words, **keywords).strip()

    def job(self, number):
        words = self.run("scontrol", "--oneliner", "show", "job", number).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def cancel_all(self):
        self.run("scancel", "--partition=all")
        wait_until(lambda: not self.run("squeue", "--noheader"), "Slurm's jobs to end")


@contextmanager
def daemon(slurm, home, *words):
    with open(home / f"{words[0]}.out", "wb") as log:
        path = f"PATH={os.environ['PATH']}:/usr/sbin"
        process = subprocess.Popen([*slurm.enter, path, *words], stdout=log, stderr=log)

    def is_alive():
        assert process.poll() is None, Path(log.name).read_text()
        return True

    try:
        yield is_alive
    finally:
        process.terminate()
        process.wait(DEADLINE_S)


@contextmanager
def running_slurm():
    with ExitStack() as stack:
        host = stack.enter_context(Host())
        # Without an address other than 127.0.0.1, the resolver finds no IPv4 host at all.
        host.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        # munged wants its socket where everyone can reach it, which pytest's directories are not.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="muster-slurm-")))
        home.chmod(0o755)
        node = socket.gethostname().split(".")[0]
        (home / "slurm.conf").write_text(CONFIGURATION.format(node=node, home=home))
        slurm = Slurm(host, home)

        host.run("/usr/sbin/mungekey", f"--keyfile={home}/munge.key")
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munge = ["munged", "--foreground", f"--socket={home}/munge.socket", *files]
        is_alive = stack.enter_context(daemon(slurm, home, *munge))
        wait_until(lambda: is_alive() and (home / "munge.socket").exists(), "munged")
        checks = [
            stack.enter_context(daemon(slurm, home, name, "-D")) for name in ("slurmctld", "slurmd")
        ]

        def is_idle():
            state = slurm.run("sinfo", "--noheader", "--format=%t", check=False)
            return all(check() for check in checks) and state == "idle"

        wait_until(is_idle, "Slurm's node")
        yield slurm
