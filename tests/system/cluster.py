"""Starts the processes of one run, watches them, and compares the run with an unbroken one."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path

import pytest
from harness import model_bytes, run, train, wait_until
from runs import ENDLESS, checkpoint_path, newest_step, train_words

# Four slices a step, and a validation of 32 slices after every 20 steps.
LEARNING = ["--dim", 4, "--hidden", 8, "--batch", 256, "--slice", 64, "--eval-every", 20]
# Short enough to wait out, and long enough for a busy machine.
IMPATIENT = ["--timeout", "2s"]
STOPPED = 128 + signal.SIGTERM


def saved_state(out):
    """All that the newest checkpoint holds, apart from how it is divided into files."""
    manifest = json.loads((checkpoint_path(out, newest_step(out)) / "manifest.json").read_text())
    shards = [shard["checksum"] for shard in manifest["shards"]]
    return manifest["step"], manifest["best_step"], manifest["state"], shards


def living_processes():
    """The state letter and the session of each process, by its id. Zombies are left out."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, _, _, session = (stat / "stat").read_text().rpartition(")")[2].split()[:4]
            if state not in "ZX":
                found[int(stat.name)] = state, int(session)
    return found


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: living_processes()[pid][0] == "T", f"process {pid} to freeze")


def thaw(pid):
    os.kill(pid, signal.SIGCONT)


def wait_for_log(process, text):
    wait_until(lambda: process.poll() is not None or text in process.log(), repr(text))
    assert text in process.log()


class Cluster:
    """Most tests disturb a run that cannot end by itself, stop it, and call check_exact()."""

    def __init__(self, start, data, directory):
        self.starter, self.data, self.directory = start, data, directory
        self.out = directory / "run"
        self.learning = LEARNING
        self.started = []
        self.coordinator = None

    def start(self, *words, **keywords):
        """Each command leads a session, by which its children are found even as orphans."""
        self.started.append(self.starter(*words, start_new_session=True, **keywords))
        return self.started[-1]

    def train(self, *flags):
        words = train_words(self.data, self.out, *self.learning, *flags, "--json")
        self.coordinator = self.start(*words)
        return self.coordinator

    def train_endlessly(self, *flags):
        """Returns once there is a checkpoint to go back to."""
        before = newest_step(self.out)
        self.train(*ENDLESS, "--checkpoint-every", "25steps", *flags)
        self.wait_for_step(before + 26)
        wait_until(lambda: newest_step(self.out) > before, "a checkpoint")
        return self.coordinator

    def train_to_end(self, *flags):
        return json.loads(self.train(*flags).finish())

    def worker(self, *flags):
        return self.start("worker", self.out, *flags)

    def worker_elsewhere(self):
        """Starts a worker that takes an empty directory for the run's."""
        address = self.wait_for_step(0)["address"]
        (elsewhere := self.directory / "elsewhere").mkdir(exist_ok=True)
        key = self.out / "run.key"
        return self.start("worker", elsewhere, "--coordinator", address, "--key", key)

    def server(self, *flags):
        return self.start("server", self.out, "--threads", 1, *flags)

    def status(self):
        return json.loads(run("status", self.out, "--json").stdout)

    def wait_for_status(self, condition, what):
        """Waits for an answer of the newest coordinator that meets the condition."""

        def look():
            assert self.coordinator.poll() is None, self.coordinator.log()
            asked = run("status", self.out, "--json", code=None)
            status = json.loads(asked.stdout) if asked.returncode == 0 else {"members": []}
            is_current = pids(status, "coordinator") == [self.coordinator.pid]
            return is_current and condition(status) and status

        return wait_until(look, what)

    def wait_for_step(self, step):
        return self.wait_for_status(lambda status: status["step"] >= step, f"step {step}")

    def wait_for_progress(self, steps=5):
        return self.wait_for_step(self.wait_for_step(0)["step"] + steps)

    def wait_for_members(self, servers, workers):
        def has_them(status):
            return (len(pids(status, "server")), len(pids(status, "worker"))) == (servers, workers)

        return self.wait_for_status(has_them, f"{servers} servers and {workers} workers")

    def freeze_during(self, pid, wish):
        """Freezes a member at a moment when the coordinator waits for `wish`, a pattern."""

        def catch():
            freeze(pid)
            is_caught = re.match(wish, self.status()["members"][0]["waiting_for"])
            if not is_caught:
                thaw(pid)
            return is_caught

        wait_until(catch, wish)

    def freeze_at_work(self, kind):
        """Freezes a worker while it has a task of that kind, and returns its process id."""

        def at_work(status):
            wish = f"nothing: it works on a {kind}"
            return [each["pid"] for each in status["members"] if each["waiting_for"] == wish]

        def catch():
            pid = at_work(self.wait_for_status(at_work, f"a worker with a {kind}"))[0]
            freeze(pid)
            return pid if pid in at_work(self.status()) else thaw(pid)

        return wait_until(catch, f"a frozen worker with a {kind}")

    def processes(self):
        sessions = {process.pid for process in self.started}
        return [pid for pid, (_, session) in living_processes().items() if session in sessions]

    def check_stopped(self, code=STOPPED):
        """The coordinator has saved the step that it stopped at, and nothing is left running."""
        self.coordinator.finish(code)
        saved = re.findall(r"stopped and saved at step (\d+)", self.coordinator.log())
        assert saved == [str(newest_step(self.out))], self.coordinator.log()
        wait_until(lambda: not self.processes(), "every process to end")

    def stop(self):
        run("stop", self.out)
        self.check_stopped()

    def check_exact(self, *flags):
        """A few more steps give the parameters and the model of one thread that never stopped."""
        saved, unbroken = newest_step(self.out), self.directory / "unbroken"
        length = ["--max-steps", saved + 3, *ENDLESS]
        assert self.train_to_end(*length, *flags)["resumed_from_step"] == saved > 0
        train(self.data, unbroken, *self.learning, *length, "--threads", 1)
        assert saved_state(self.out) == saved_state(unbroken)
        assert model_bytes(self.out) == model_bytes(unbroken)

    def stop_and_check_exact(self):
        self.wait_for_progress()
        self.stop()
        self.check_exact()


def pids(status, role):
    return [member["pid"] for member in status["members"] if member["role"] == role]


@pytest.fixture(name="cluster")
def cluster_fixture(start, clicks, tmp_path, monkeypatch):
    # libuv closes descriptors where ThreadSanitizer cannot see, so reusing one looks like a race.
    makers = ["accept4", "epoll_create1", "eventfd", "pipe2", "socket"]
    known = tmp_path / "suppressions"
    known.write_text("".join(f"race:^__interceptor_{call}$\n" for call in makers))
    monkeypatch.setenv("TSAN_OPTIONS", f"io_sync=0 suppressions={known}", prepend=" ")
    made = Cluster(start, clicks, tmp_path)
    yield made
    for pid in made.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    # A child that a sanitizer ends may be replaced unnoticed, but it shares its parent's log.
    for process in made.started:
        assert not re.search("Sanitizer|runtime error|Assertion", process.log()), process.log()
