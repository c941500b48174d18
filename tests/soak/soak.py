"""Trains under a seeded schedule of faults, again and again. Every run must end with the bytes of
an undisturbed one, and leave no process behind."""

import argparse
import itertools
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from faults import FAULTS
from halves import Halves
from harness import (
    DEADLINE_S,
    Started,
    build_shim,
    click_rows,
    command,
    model_bytes,
    run,
    wait_until,
    write_csv,
)
from job import TIMEOUT_S, Job, Party
from namespaces import Network
from parties import ROLES

ROWS = 20_000
LAYOUTS = ["hosts", "children", "threads"]
MODELS = [
    ["--model", "lr", "--optimizer", "ftrl", "--min-count", 2],
    ["--model", "fm", "--dim", 4],
    ["--dim", 4, "--hidden", "8,4", "--dropout", 0.1],
]
# A small rate keeps validation improving, so that the model is of a late step.
SCHEDULE = ["--batch", 128, "--slice", 32, "--learning-rate", 0.002, "--eval-every", 100]
SAVING = ["--checkpoint-every", "40steps"]
MEAN_GAP_S = 0.35
MOST_CALM_RESTARTS = 6


def disturb(job, draw, most, counts):
    """Faults overlap, and last from a moment to well past the timeout."""
    mending, made, next_at = [], 0, time.monotonic()
    try:
        while mending or (made < most and not job.is_finished()):
            now = time.monotonic()
            if now >= next_at and made < most and not job.is_finished():
                fault = draw.choice(FAULTS)
                lasting_s = draw.choice([0.05, 0.3, 2.5]) * draw.uniform(0.5, 1) * TIMEOUT_S
                if undo := fault(job, random.Random(draw.random())):
                    mending.append((now + lasting_s, undo))
                    counts[fault.__name__] += 1
                    made += 1
                    next_at = now + draw.expovariate(1 / MEAN_GAP_S)
            for entry in [entry for entry in mending if entry[0] <= now]:
                mending.remove(entry)
                entry[1]()
            job.mend()
            time.sleep(0.01)
    finally:
        for _, undo in mending:
            undo()


def see_through(job):
    deadline, before = time.monotonic() + DEADLINE_S, job.restarts
    while not job.is_finished():
        assert time.monotonic() < deadline, "the run hangs"
        assert job.restarts - before <= MOST_CALM_RESTARTS, "the run fails with no fault"
        job.mend()
        time.sleep(0.01)
    wait_until(lambda: not job.pids(), "every process to end")
    job.check_logs()


class Soak:
    def __init__(self, directory, epochs):
        self.directory, self.epochs = directory, epochs
        self.counts, self.numbers = Counter(), itertools.count()
        self.shim = build_shim(directory)
        self.data = write_csv(directory / "clicks.csv", click_rows(ROWS))
        self.halves = Halves(directory, self.start).join_clicks(ROWS)
        self.halves.holder.close()
        self.undisturbed = {}

    def start(self, *words):
        return Started(command(*words), self.directory / f"log{next(self.numbers)}")

    def expected(self, flags, parties):
        key = (parties, *flags)
        if key not in self.undisturbed and parties == 2:
            self.undisturbed[key] = self.halves.unbroken(*flags, "--threads", 1)
        elif key not in self.undisturbed:
            out = self.directory / "unbroken"
            run(
                "train",
                self.data,
                "--label",
                "label",
                "--out",
                out,
                "--fresh",
                *flags,
                "--threads",
                1,
            )
            self.undisturbed[key] = [model_bytes(out)]
        return self.undisturbed[key]

    def words(self, parties):
        if len(parties) == 1:
            return [[self.data, "--label", "label"]]
        address = f"{parties[0].home.address}:7400"
        own = [["--label", "label", "--listen", address], ["--connect", address]]
        return [
            [
                self.halves.out(role),
                "--secret",
                self.halves.secret(role),
                "--key",
                self.halves.key,
                *flags,
            ]
            for role, flags in zip(ROLES, own, strict=True)
        ]

    def run_once(self, seed, number, most_faults):
        """Odd runs have two parties. The seed decides the faults and their gaps, but not what the
        processes are doing at that moment."""
        draw, count = random.Random(f"{seed} {number}"), 1 + number % 2
        layouts = draw.choices(LAYOUTS, [3, 2, 1], k=count)
        flags = [*draw.choice(MODELS), *SCHEDULE, "--epochs", self.epochs]
        flags += ["--pipeline", draw.choice([1, 4])] * (count == 2)
        expected, place = self.expected(flags, count), self.directory / f"run{number}"
        place.mkdir()
        print(f"run {number}: {' and '.join(layouts)},", *flags, flush=True)
        with Network() as network:
            parties = [Party(role, network, place, self.shim) for role in ROLES[:count]]
            for party, words, layout in zip(parties, self.words(parties), layouts, strict=True):
                party.plan(["train", *words, *flags, *SAVING], layout)
            job = Job(parties)
            try:
                disturb(job, draw, most_faults, self.counts)
                see_through(job)
            finally:
                job.end()
        assert [model_bytes(party.out) for party in parties] == expected, "the bytes differ"
        shutil.rmtree(place)


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=10, help="after which no run begins")
    parser.add_argument("--first-run", type=int, default=0, help="to repeat one that failed")
    given = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix="muster-soak-"))
    print(f"if a run fails, its logs stay in {directory}")
    soak, deadline = Soak(directory, epochs=16), time.monotonic() + 60 * given.minutes
    for runs, number in enumerate(itertools.count(given.first_run), 1):
        soak.run_once(given.seed, number, most_faults=40)
        if time.monotonic() >= deadline:
            kinds = ", ".join(f"{count} {name}" for name, count in soak.counts.most_common())
            print(f"{runs} runs survived {soak.counts.total()} faults: {kinds}")
            break
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
