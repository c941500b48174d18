"""One training job on hosts of its own, whose processes are started again when they fail, as a
scheduler or a patient person would."""

import contextlib
import os
import re
import signal
import subprocess

from harness import checkpoint_steps, command

TIMEOUT_S = 1
IMPATIENT = ["--timeout", f"{TIMEOUT_S}s", "--start-timeout", "5s"]
# For what starts after the last fault, so that a busy machine is not taken for one more.
PATIENT = ["--timeout", "10s", "--start-timeout", "30s"]
UNCONFIRMED = "run both commands again"
# A refusal is an answer to a fault too: the other party's disk was full, or an old self is frozen.
USUAL_CODES = {0, 1, 2, -signal.SIGKILL}
ALARMS = r"Sanitizer|runtime error|Assertion|malformed|damaged|killed by signal (?!9\b)"


class Process:
    """A command that has a host to itself, by which its children are found even as orphans."""

    def __init__(self, name, host, words, directory, environment):
        self.name, self.host, self.words, self.environment = name, host, words, environment
        self.log_path = directory / f"{name}.log"
        self.current, self.log_offset = None, 0

    def start(self, *flags):
        with self.log_path.open("ab") as log:
            log.write(b"--- started\n")
            log.flush()
            self.log_offset = log.tell()
            self.current = subprocess.Popen(
                [*self.host.enter, *command(*self.words, *flags)],
                stdout=log,
                stderr=log,
                env=self.environment,
                process_group=0,
            )

    def last_log(self):
        return self.log_path.read_bytes()[self.log_offset :].decode(errors="replace")

    def code(self):
        code = self.current.poll()
        assert code is None or code in USUAL_CODES, f"{self.name}: exit {code}\n{self.last_log()}"
        return code

    def end(self):
        if self.current:
            self.current.kill()
            self.current.wait()
        while pids := self.host.pids():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


class Party:
    """A coordinator, and the members that are not its children."""

    def __init__(self, name, job):
        self.name, self.job = name, job
        self.out, self.full = job.directory / f"{name}.run", job.directory / f"{name}.full"
        self.home, self.members = next(job.hosts), []

    def plan(self, words, layout, shim):
        """A flag among `words` overrides the layout's."""
        faults = {"LD_PRELOAD": shim, "FAULT_DIRECTORY": self.out, "FAULT_FULL": self.full}
        environment = self.job.environment | {key: str(value) for key, value in faults.items()}
        place = (self.job.directory, environment)
        flags = {
            "one thread": ["--threads", 1],
            "threads": ["--threads", 2],
            "children": ["--servers", 2, "--workers", 2, "--max-restarts", 10**6],
            "teams": ["--servers", 1, "--workers", 2, "--threads", 4, "--max-restarts", 10**6],
            "workers": ["--workers", 3, "--max-restarts", 10**6],
            "hosts": ["--workers", 0, "--wait-for", 1, "--bind", self.home.address],
        }[layout]
        words = [words[0], *flags, *words[1:], "--out", self.out]
        self.coordinator = Process(self.name, self.home, words, *place)
        roles = [("server", 1), ("server", 2), ("worker", 1), ("worker", 2)] * (layout == "hosts")
        for role, threads in roles:
            name, member = f"{self.name}-{role}{threads}", [role, self.out, "--threads", threads]
            self.members.append(Process(name, next(self.job.hosts), member, *place))


class Job:
    """`hosts` yields those that are free. Leaving it as a context ends every process."""

    def __init__(self, directory, network, hosts):
        self.directory, self.network, self.hosts = directory, network, hosts
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
        }
        self.parties, self.restarts, self.patience = [], 0, IMPATIENT
        self.servers = []  # Of `muster serve`. They may be frozen, and get no other fault.
        self.disturbed = set()  # The processes that are frozen, and the hosts that are cut off.
        self.has_store = False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in [*self.processes, *self.servers]:
            process.end()

    @property
    def processes(self):
        return [each for party in self.parties for each in (party.coordinator, *party.members)]

    @property
    def spans_hosts(self):
        return self.has_store or len(self.processes) > 1

    def start(self):
        for process in self.processes:
            process.start(*self.patience)

    def progress(self):
        """Changes when a checkpoint is saved, or a trial ends."""
        out = self.parties[0].out
        with contextlib.suppress(OSError):
            return checkpoint_steps(out)[-1:] or (out / "tuning.json").stat().st_mtime_ns
        return None

    def is_finished(self):
        return all(party.coordinator.code() == 0 for party in self.parties)

    def mend(self):
        for party in self.parties:
            code = party.coordinator.code()
            if code not in (None, 0) or (
                code == 0 and UNCONFIRMED in party.coordinator.last_log() and not self.is_finished()
            ):
                party.coordinator.start(*self.patience)
                self.restarts += 1
            for member in party.members:
                if member.code() is not None and party.coordinator.code() is None:
                    member.start(*self.patience)

    def check_logs(self):
        """A child that crashes is replaced unnoticed, but it shares its parent's log."""
        for process in [*self.processes, *self.servers]:
            found = re.search(f".*({ALARMS}).*", process.log_path.read_text(errors="replace"))
            assert not found, f"{process.name}: {found[0]}"
