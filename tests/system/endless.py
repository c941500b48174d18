"""A run with no end of its own, so that whatever a test does to it happens in mid-run."""

import json
import subprocess

from harness import DEADLINE_S, command, model_bytes, run, train, wait_until
from runs import ENDLESS, EVERY_ROW, newest_step, train_words

MODEL = ["--dim", 4, "--hidden", 8, "--slice", 32, *EVERY_ROW, *ENDLESS]
STOPPED = 143


class Run:
    """`under` is how to get to where the coordinator can be reached."""

    def __init__(self, data, directory, under=()):
        self.data, self.out, self.under = data, directory / "run", under

    def flags(self, *more):
        return [*MODEL, "--threads", 1, "--checkpoint-every", "100steps", *more]

    def words(self, *more):
        return train_words(self.data, self.out, *self.flags(*more))

    def ask(self, name):
        words = [*self.under, *command(name, self.out, "--json")]
        return subprocess.run(words, capture_output=True, text=True, timeout=DEADLINE_S)

    def status(self):
        return json.loads(self.ask("status").stdout or '{"step": 0, "members": []}')

    def members(self, role):
        """Process ids, by name."""
        return {it["name"]: it["pid"] for it in self.status()["members"] if it["role"] == role}

    def wait_for(self, role, count):
        def present():
            members = self.members(role)
            return len(members) == count and members

        return wait_until(present, f"{count} of the role {role}")

    def wait_for_progress(self):
        """Until a checkpoint that was begun after this call."""
        step = self.status()["step"]
        wait_until(lambda: newest_step(self.out) > step + 10, f"a checkpoint after step {step}")

    def stop(self):
        done = self.ask("stop")
        assert done.returncode == 0, done.stderr

    def ending(self):
        """The flags that finish a stopped run."""
        return ["--max-steps", newest_step(self.out) + 20]

    def check_model(self, ending):
        alone = self.out.with_name("alone")
        train(self.data, alone, *MODEL, "--threads", 1, *ending)
        assert model_bytes(self.out) == model_bytes(alone)

    def finish_and_check(self):
        """Finishes a stopped run in one process, from the checkpoint that its members wrote."""
        saved, ending = newest_step(self.out), self.ending()
        result = json.loads(run(*self.words(*ending, "--json")).stdout)
        assert result["resumed_from_step"] == saved > 0
        self.check_model(ending)


def wait_for_log(process, words):
    wait_until(lambda: process.poll() is not None or words in process.log(), f'"{words}"')
    assert words in process.log()
