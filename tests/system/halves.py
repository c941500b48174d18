"""Two parties that have joined, and now train and score. The leader holds the label."""

import json
import shutil

from harness import click_rows, model_bytes, run
from parties import PLAIN, ROLES, Pair, finish

SMALL = ["--dim", 4, "--hidden", "8,4", "--batch", 128, "--slice", 32]
SECRETS = {"leader": "1" * 64, "follower": "2" * 64}


def divide(rows, first=0):
    """The leader's table and the follower's, from click_rows(). User and item are apart."""
    ids = ["id", *(f"r{first + number}" for number in range(len(rows) - 1))]
    return [
        [[name, *(row[column] for column in columns)] for name, row in zip(ids, rows, strict=True)]
        for columns in ((0, 1, 4), (2, 3, 5))
    ]


class Halves(Pair):
    def __init__(self, directory, start):
        super().__init__(directory, start)
        for role, digits in SECRETS.items():
            self.secret(role).write_text(digits + "\n")

    def secret(self, role):
        return self.directory / f"{role}.secret"

    def run(self, role, name="run"):
        return self.directory / f"{role}.{name}"

    def join_as(self, name, tables, *flags, **own_flags):
        """Joins into the directories that run(role, name) gives."""
        self.write(*tables)
        outs = {role: ["--out", self.run(role, name), *own_flags.get(role, ())] for role in ROLES}
        return self.join(*PLAIN, *flags, **outs)

    def join_clicks(self, count, name="joined", seed=1):
        self.join_as(name, divide(click_rows(count, seed), seed * 10**6))
        return self

    def train_words(self, role, *flags, name="run"):
        label = ["--label", "label"] if role == "leader" else []
        own = [*label, "--secret", self.secret(role), "--out", self.run(role, name)]
        return ["train", self.out(role), *own, *self.link(role), "--json", *flags]

    def start_training(self, role, *flags, name="run", **keywords):
        return self.starter(*self.train_words(role, *flags, name=name), **keywords)

    def start_both_training(self, *flags, name="run", **own_flags):
        return {
            role: self.start_training(role, *flags, *own_flags.get(role, ()), name=name)
            for role in ROLES
        }

    def train(self, *flags, **keywords):
        """Gives the leader's result and the follower's."""
        return finish(self.start_both_training(*flags, **keywords))

    def models(self, name="run"):
        return [model_bytes(self.run(role, name)) for role in ROLES]

    def unbroken(self, *flags):
        self.train(*flags, "--fresh", name="unbroken")
        return self.models("unbroken")

    def forget(self, name="run"):
        for role in ROLES:
            shutil.rmtree(self.run(role, name), ignore_errors=True)

    def start_scoring(self, role, verb, *flags, data="test", name="run"):
        files = [self.run(role, name), self.run(role, data)]
        return self.starter(verb, *files, *self.link(role), *flags)

    def score(self, verb, *flags, **keywords):
        """Gives what the leader prints. The follower gets only the count of rows."""
        follower = self.start_scoring("follower", verb, "--json", **keywords)
        printed = self.start_scoring("leader", verb, *flags, **keywords).finish()
        assert json.loads(follower.finish()).keys() == {
            "rows",
            "skipped_rows",
            "reconnections",
            "resent",
        }
        return printed

    def evaluate(self, **keywords):
        return json.loads(self.score("eval", "--json", **keywords))

    def probabilities(self, **keywords):
        return [float(line) for line in self.score("predict", **keywords).split()[1:]]

    def new_secret(self, role):
        self.secret(role).unlink()
        run("keygen", self.secret(role))


def refusals(started):
    """The leader's log and the follower's, after both have exited with 2."""
    for role in ROLES:
        started[role].finish(2)
    return [started[role].log() for role in ROLES]
