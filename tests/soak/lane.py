"""Runs jobs one after another on a network of its own, each under its seed's schedule of faults."""

import itertools
import random
import time
from collections import Counter
from contextlib import ExitStack

from faults import FAULTS
from harness import DEADLINE_S, model_bytes, wait_until
from job import PATIENT, TIMEOUT_S, Job
from namespaces import Network
from object_store import Store

TICK_S = 0.02
LONGEST_CALM_S, MOST_STALLS = 3, 8
MOST_CALM_RESTARTS = 6


def draw_burst(draw):
    """Faults that overlap, and last from a moment to well past the timeout. Each has its start,
    its length, and the seed that picks its kind and its victim."""
    starts = itertools.accumulate(draw.expovariate(1 / 0.06) for _ in range(draw.randint(2, 9)))
    lengths = [0.05] * 4 + [0.3] * 4 + [2.5]
    return [
        (start, draw.choice(lengths) * draw.uniform(0.5, 1) * TIMEOUT_S, draw.random())
        for start in starts
    ]


def make_fault(job, seed):
    """The first kind, in the seed's order, that finds a victim: its name and its Fault."""
    draw = random.Random(seed)
    for make in draw.sample(FAULTS, len(FAULTS)):
        if fault := make(job, random.Random(draw.random())):
            return make.__name__, fault
    return None, None


class Lane(ExitStack):
    def __init__(self, directory, shim):
        super().__init__()
        self.directory, self.shim = directory, shim
        self.network, self.hosts, self.store = self.enter_context(Network()), [], None

    def free_hosts(self):
        for number in itertools.count():
            if number == len(self.hosts):
                self.hosts.append(self.network.add_host())
            yield self.hosts[number]

    def new_job(self, directory):
        directory.mkdir()
        return Job(directory, self.network, self.free_hosts())

    def store_for(self, job):
        if not self.store:
            self.directory.mkdir()
            self.store = self.enter_context(Store(self.network.add_host(), self.directory))
            self.store.wait_until_ready()
        job.environment |= self.store.environment
        job.has_store = True
        return self.store

    def run_calmly(self, job):
        job.patience = PATIENT
        job.start()
        see_through(job, lambda _: None)
        return [model_bytes(party.out) for party in job.parties]

    def run(self, job, workload, expected, draw, bursts):
        """Gives the count of each kind of fault."""
        counts = Counter()
        try:
            workload.begin(job, self, expected)
            job.start()
            with (job.directory / "faults.log").open("w", buffering=1) as log:
                disturb(job, workload.tend, [draw_burst(draw) for _ in range(bursts)], counts, log)
            see_through(job, workload.tend)
            workload.check(job, expected)
            job.check_logs()
        finally:
            workload.end()
        return counts


def tick(job, tend):
    tend(job)
    job.mend()
    time.sleep(TICK_S)


def disturb(job, tend, bursts, counts, log):
    """Between bursts the job may save once, so that they fall all through it. One that
    has stopped saving is left in peace, to show whether it hangs."""
    stalls = 0
    for burst in bursts:
        if stalls == MOST_STALLS:
            return
        began, lasting = time.monotonic(), []
        try:
            while lasting or (burst and not job.is_finished()):
                now = time.monotonic() - began
                while burst and burst[0][0] <= now:
                    _, length, seed = burst.pop(0)
                    kind, fault = make_fault(job, seed)
                    if fault:
                        lasting.append((now + length, kind, fault))
                        said = f"{kind} {fault.victim} for {length:.2f} s"
                        print(f"{time.time():.3f} at {job.progress()}: {said}", file=log)
                for entry in [entry for entry in lasting if entry[0] <= now]:
                    lasting.remove(entry)
                    counts[entry[1]] += entry[2].undo()
                tick(job, tend)
        finally:
            for _, _, fault in lasting:
                fault.undo()
        progress, deadline = job.progress(), time.monotonic() + LONGEST_CALM_S
        while job.progress() == progress and time.monotonic() < deadline and not job.is_finished():
            tick(job, tend)
        stalls = stalls + 1 if job.progress() == progress else 0


def see_through(job, tend):
    job.patience, before, progress = PATIENT, job.restarts, ()
    while not job.is_finished():
        if progress != (progress := job.progress()):
            deadline = time.monotonic() + DEADLINE_S
        assert time.monotonic() < deadline, "the run hangs"
        assert job.restarts - before <= MOST_CALM_RESTARTS, "the run fails with no fault"
        tick(job, tend)

    def have_ended():
        time.sleep(TICK_S)
        return all(each.code() is not None and not each.host.pids() for each in job.processes)

    wait_until(have_ended, "every process to end")
