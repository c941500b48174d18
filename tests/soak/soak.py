"""Trains under seeded schedules of faults, again and again. Every run must end with the bytes of
an undisturbed one, fail no request and leave no process behind."""

import argparse
import itertools
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import build_shim
from lane import Lane
from object_store import MINIO
from workloads import WORKLOADS, Inputs


class Soak:
    """What the lanes share."""

    def __init__(self, directory, seed):
        self.directory, self.seed, self.numbers = directory, seed, itertools.count()
        self.shim, self.inputs = build_shim(directory), Inputs(directory)
        self.undisturbed, self.locks = {}, defaultdict(threading.Lock)
        self.faults, self.runs, self.tally, self.failures = Counter(), Counter(), Counter(), []
        self.lock = threading.Lock()

    def place(self, stem):
        return self.directory / f"{stem}-{next(self.numbers)}"

    def new_lane(self):
        return Lane(self.place("lane"), self.shim)

    def expected(self, workload, lane):
        key = (workload.data, *workload.flags)
        with self.locks[key]:
            if key not in self.undisturbed:
                with lane.new_job(self.place("undisturbed")) as job:
                    self.undisturbed[key] = workload.undisturbed(job, lane)
                shutil.rmtree(job.directory)
        return self.undisturbed[key]

    def run_once(self, lane, name, number, bursts=40):
        """The seed, the name and the number decide the flags, the layout, and each fault's kind,
        victim, start and length. They cannot decide what the processes are doing just then."""
        draw = random.Random(f"{self.seed} {name} {number}")
        workload = WORKLOADS[name](self.inputs, draw)
        expected = self.expected(workload, lane)
        with lane.new_job(self.place(f"{name}-{number}")) as job:
            (job.directory / "flags").write_text(f"{workload.layouts} {workload.flags}\n")
            faults = lane.run(job, workload, expected, draw, bursts)
        shutil.rmtree(job.directory)
        with self.lock:
            self.faults.update(faults)
            self.tally.update(workload.tally)
            self.runs[name] += 1

    def run_until(self, is_enough, take_turn):
        with self.new_lane() as lane:
            while not is_enough():
                name, number = take_turn()
                try:
                    self.run_once(lane, name, number)
                except Exception:
                    replay = f"scripts/soak --seed {self.seed} --only {name} --replay {number}"
                    self.failures.append(replay)
                    logs = self.directory / f"{name}-{number}-*"
                    print(f"FAILED: {replay}\nlogs: {logs}\n{traceback.format_exc()}", flush=True)
                print(f"{name} {number}: so far {self.totals()}", flush=True)

    def totals(self):
        with self.lock:
            counts = f"{self.runs.total()} runs survived {self.faults.total()} faults"
        return f"{counts}, and {len(self.failures)} failed"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=8, help="how many run at once")
    parser.add_argument("--minutes", type=float, default=10, help="after which no run begins")
    parser.add_argument("--faults", type=int, default=sys.maxsize, help="or after this many")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--replay", type=int, metavar="RUN", help="repeat it until it fails")
    given = parser.parse_args()
    if any(WORKLOADS[name].needs_store for name in given.only) and not MINIO.exists():
        parser.error(f"{MINIO} is missing: scripts/services installs it, or --only leaves S3 out")
    return given


def main():
    given, directory = parse_arguments(), Path(tempfile.mkdtemp(prefix="muster-soak-"))
    soak, deadline = Soak(directory, given.seed), time.monotonic() + 60 * given.minutes
    is_replay, is_interrupted = given.replay is not None, threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):  # The runs that have begun are seen through.
        signal.signal(number, lambda *_: is_interrupted.set())
    rounds = itertools.repeat(given.replay) if is_replay else itertools.count()
    turns = ((name, number) for number in rounds for name in given.only)

    def is_enough():
        has_enough = time.monotonic() >= deadline or soak.faults.total() >= given.faults
        return has_enough or is_interrupted.is_set() or (is_replay and soak.failures)

    def take_turn():
        with soak.lock:
            return next(turns)

    with ThreadPoolExecutor(given.jobs) as pool:
        list(pool.map(lambda _: soak.run_until(is_enough, take_turn), range(given.jobs)))
    print(soak.totals())
    for title, counts in [("faults", soak.faults), ("runs", soak.runs), ("seen", soak.tally)]:
        print(f"{title}:", ", ".join(f"{count} {name}" for name, count in counts.most_common()))
    if soak.failures:
        sys.exit("\n".join(["To replay the failures:", *soak.failures]))
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
