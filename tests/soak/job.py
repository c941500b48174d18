"""One training job on hosts of its own, whose processes are started again when they fail, as a
scheduler or a patient person would."""

import contextlib
import os
import re
import signal
import subprocess

from harness import command

from cluster import living_processes

TIMEOUT_S = 1
PATIENCE = ["--timeout", f"{TIMEOUT_S}s", "--start-timeout", "5s"]
UNCONFIRMED = "run both commands again"
# A refusal is an answer to a fault too: the other party's disk was full, or an old self is frozen.
USUAL_CODES = {0, 1, 2, -signal.SIGKILL}


class Process:
    """Each start leads a session, by which its children are found even as orphans."""

    def __init__(self, name, host, words, party):
        self.name, self.host, self.words, self.party = name, host, words, party
        self.log_path = party.directory / f"{name}.log"
        self.sessions, self.current, self.log_offset = set(), None, 0

    def start(self):
        with self.log_path.open("ab") as log:
            log.write(b"--- started\n")
            log.flush()
            self.log_offset = log.tell()
            self.current = subprocess.Popen(
                [*self.host.enter, *command(*self.words, *PATIENCE)],
                stdout=log,
                stderr=log,
                env=self.party.environment,
                start_new_session=True,
            )
        self.sessions.add(self.current.pid)

    def last_log(self):
        return self.log_path.read_bytes()[self.log_offset :].decode(errors="replace")

    def code(self):
        code = self.current.poll()
        assert code is None or code in USUAL_CODES, f"{self.name}: exit {code}\n{self.last_log()}"
        return code


class Party:
    """`layout` is "threads", "children" or "hosts"."""

    def __init__(self, name, network, directory, shim):
        self.name, self.network, self.directory = name, network, directory
        self.out, self.full = directory / name, directory / f"{name}.full"
        faults = {"LD_PRELOAD": shim, "FAULT_DIRECTORY": self.out, "FAULT_FULL": self.full}
        self.environment = os.environ | {key: str(value) for key, value in faults.items()}
        self.home, self.members = network.add_host(), []

    def plan(self, words, layout):
        flags = {
            "threads": ["--threads", 2],
            "children": ["--servers", 2, "--workers", 2, "--max-restarts", 10**6],
            "hosts": ["--workers", 0, "--wait-for", 1, "--bind", self.home.address],
        }[layout]
        self.coordinator = Process(self.name, self.home, [*words, "--out", self.out, *flags], self)
        for number, role in enumerate(
            ["server", "server", "worker", "worker"] * (layout == "hosts")
        ):
            member = [role, self.out, "--threads", 1]
            host = self.network.add_host()
            self.members.append(Process(f"{self.name}-{role}{number}", host, member, self))

    @property
    def processes(self):
        return [self.coordinator, *self.members]


class Job:
    def __init__(self, parties):
        self.parties = parties
        self.processes = [process for party in parties for process in party.processes]
        self.restarts = 0
        for process in self.processes:
            process.start()

    def is_finished(self):
        return all(party.coordinator.code() == 0 for party in self.parties)

    def mend(self):
        for party in self.parties:
            code = party.coordinator.code()
            if code not in (None, 0) or (
                code == 0 and UNCONFIRMED in party.coordinator.last_log() and not self.is_finished()
            ):
                party.coordinator.start()
                self.restarts += 1
            for member in party.members:
                if member.code() is not None and party.coordinator.code() is None:
                    member.start()

    def pids(self):
        """Of every living process, children too."""
        sessions = set().union(*(process.sessions for process in self.processes))
        return sorted(pid for pid, (_, of) in living_processes().items() if of in sessions)

    def check_logs(self):
        """A child that crashes is replaced unnoticed, but it shares its parent's log."""
        for process in self.processes:
            log = process.log_path.read_text(errors="replace")
            found = re.search(r".*(Sanitizer|runtime error|Assertion|malformed|damaged).*", log)
            assert not found, f"{process.name}: {found[0]}"

    def end(self):
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self.processes:
            process.current.wait()
