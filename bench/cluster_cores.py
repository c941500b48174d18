"""4 servers and 11 workers on one host of 16 cores, against one thread.

Usage: cluster_cores.py. Any machine gives a step's work over its longest chain, from the time of
each task in each process (bench/cluster_chain.c). One with 16 cores also runs the cluster on them.
"""

import heapq
import os
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from common import BUILD, ONE_EPOCH, WORK, auc_on, click_log, show, timed, train, train_words
from cores import ROUNDS, THREADS

SERVERS, WORKERS, SHARDS = 4, 11, 64
SERVER_THREADS = THREADS // SERVERS  # As the coordinator gives its local servers.
CLUSTER = ("--servers", SERVERS, "--workers", WORKERS)
MESSAGE_NS = 30_000  # For the second estimate: the time to wake the process that a message is for.
DEFAULT_BATCH = 4096  # From 8 million rows.
# The batch, the slice and the target.
SIZES = {"the default sizes": (DEFAULT_BATCH, 256, 4), "a slice for each worker": (11_264, 1024, 8)}
WARM_ROWS, TIMED_ROWS = 160_000, 650_000
LARGE_ROWS = 10_000_000


# Nanoseconds by the letter of bench/cluster_chain.c, the step and the slice.
Timings = defaultdict[tuple[str, int, int], int]


@dataclass(eq=False)
class Task:
    ns: int
    thread: tuple[int, int]  # Its process, and the number within that.
    before: list["Task"]
    end: int = 0


def time_tasks(steps: int, *flags: object) -> tuple[Timings, list[Timings]]:
    """The timings of the coordinator and the workers together, and each server's."""
    for old in WORK.glob("cluster-chain.*"):
        old.unlink()
    limits = ["--threads", 1, "--max-steps", steps, "--holdout", 0, "--checkpoint-every", "1h"]
    words = train_words(click_log(1_000_000), *flags, *limits)[1:]
    timed("env", f"CHAIN_FILE={WORK}/cluster-chain", BUILD / "bench/cluster_chain", *words)
    others, servers = Timings(int), []
    for path in WORK.glob("cluster-chain.*"):
        lines = [line.split() for line in path.read_text().splitlines()]
        into = others
        if any(line[0] == "a" for line in lines):
            servers.append(into := Timings(int))
        for letter, ns, step, index in lines:
            into[letter, int(step), int(index)] += int(ns)
    return others, servers


def timed_steps(batch: int) -> range:
    return range(WARM_ROWS // batch, (WARM_ROWS + TIMED_ROWS) // batch)


def time_row_alone() -> float:
    """In nanoseconds, on one thread at the default sizes."""
    steps = timed_steps(DEFAULT_BATCH)
    alone, _ = time_tasks(steps.stop, "--batch", DEFAULT_BATCH)
    return sum(alone["S", step, 0] for step in steps) / len(steps) / DEFAULT_BATCH


class Graph:
    """The tasks of some steps, each after those that it waits for."""

    def __init__(self, workers: Timings, servers: list[Timings]) -> None:
        self.workers, self.servers = workers, servers
        self.tasks: list[Task] = []
        self.latest = [self.add(0, (worker, 0)) for worker in range(WORKERS)]
        self.applied = [self.add(0, (WORKERS + at, 0)) for at in range(SERVERS)]

    def add(self, ns: int, thread: tuple[int, int], *before: Task) -> Task:
        self.tasks.append(Task(ns, thread, list(before)))
        return self.tasks[-1]

    def work(self, worker: int, ns: int, *before: Task) -> None:
        self.latest[worker] = self.add(ns, (worker, 0), self.latest[worker], *before)

    def call(self, worker: int, key: tuple[str, int, int], meanwhile_ns: int = 0) -> list[Task]:
        """A worker asks every server, and waits. Gives the servers' tasks."""
        letter, step, index = key
        self.work(worker, self.workers[key] // 2)
        answers = []
        for at, server in enumerate(self.servers):
            thread = (WORKERS + at, worker % SERVER_THREADS)
            put_off_ns = server["d", step, index] if letter == "L" else 0
            came = self.add(put_off_ns, thread, self.latest[worker])
            ns = server[letter.lower(), step, index]
            answers.append(self.add(ns, thread, came, self.applied[at]))
        self.work(worker, meanwhile_ns)
        self.work(worker, self.workers[key] // 2, *answers)
        return answers

    def add_step(self, step: int, slices: int) -> None:
        """The slices are shared out as among equal workers, who take turns with the extra ones."""
        ns, confirmations = self.workers, []
        for index in range(slices):
            worker = (index + step % 2 * slices) % WORKERS
            self.work(worker, ns["K", step, index] if index < WORKERS else 0)
            self.call(worker, ("L", step, index), meanwhile_ns=ns["K", step, index + WORKERS])
            self.work(worker, ns["G", step, index])
            self.call(worker, ("U", step, index))
            confirmations.append(self.call(worker, ("C", step, index)))
        for at, server in enumerate(self.servers):
            process = WORKERS + at
            first = self.add(server["a", step, 0], (process, 0), *(it[at] for it in confirmations))
            shards = ((n, server["s", step, n]) for n in range(SHARDS // SERVERS))
            parts = [self.add(spent, (process, n % SERVER_THREADS), first) for n, spent in shards]
            self.applied[at] = self.add(0, first.thread, *parts)


def longest_chain(tasks: list[Task]) -> int:
    """With a thread for each task of the servers. A worker's slices still follow each other."""
    for task in tasks:
        task.end = task.ns + max((each.end for each in task.before), default=0)
    return max(task.end for task in tasks)


def time_on_cores(tasks: list[Task], message_ns: int) -> int:
    """Tasks start in the order in which they are ready, once their thread and a core are free."""
    after = defaultdict(list)
    for number, task in enumerate(tasks):
        for each in task.before:
            after[each].append(number)
    missing = [len(task.before) for task in tasks]
    ready = [(0, number) for number, count in enumerate(missing) if count == 0]
    cores, threads = [0] * THREADS, defaultdict[tuple[int, int], int](int)
    while ready:
        start, number = heapq.heappop(ready)
        task = tasks[number]
        if threads[task.thread] > start:
            heapq.heappush(ready, (threads[task.thread], number))
            continue
        task.end = threads[task.thread] = max(start, cores[0]) + task.ns
        heapq.heapreplace(cores, task.end)
        for later in after[task]:
            missing[later] -= 1
            if missing[later] == 0:
                process = tasks[later].thread[0]
                ends = (
                    it.end + message_ns * (it.thread[0] != process) for it in tasks[later].before
                )
                heapq.heappush(ready, (max(ends), later))
    return max(cores)


def bound(batch: int, rows_per_slice: int) -> list[float]:
    """A step's work and its chain, that work over one thread's, and the gains on the cores."""
    steps = timed_steps(batch)
    alone = time_row_alone() * batch * len(steps)
    graph = Graph(*time_tasks(steps.stop, "--batch", batch, "--slice", rows_per_slice, *CLUSTER))
    for step in steps:
        graph.add_step(step, batch // rows_per_slice)
    work, chain = sum(task.ns for task in graph.tasks), longest_chain(graph.tasks)
    gains = (alone / time_on_cores(graph.tasks, ns) for ns in (0, MESSAGE_NS))
    return [work / len(steps), chain / len(steps), work / alone, *gains]


def estimate(name: str, batch: int, rows_per_slice: int) -> None:
    """Moving data between cores takes no time here, so these are bounds."""
    rounds = [bound(batch, rows_per_slice) for _ in range(ROUNDS)]
    work, chain, added, *gains = map(median, zip(*rounds, strict=True))
    figure = f"{work / 1000:,.0f} / {chain / 1000:,.0f} us = {work / chain:.1f}"
    show(f"{name}: a step's work / its longest chain", figure)
    show("  that work / the work of 1 thread at the default sizes", f"{added:.2f}")
    what = f"  bound on {THREADS} cores, and with {MESSAGE_NS // 1000} us for each message"
    show(what, ", ".join(f"{gain:.1f} x" for gain in gains))


def measure(name: str, sizes: list[object], target: int) -> None:
    """The one thread has the default sizes."""
    data, test = click_log(LARGE_ROWS), click_log(200_000, part=2)

    def run(*flags: object) -> tuple[float, float]:
        return train(data, *ONE_EPOCH, *flags).result()["rows_per_second"], auc_on(test)

    pairs = [(run("--threads", 1), run(*CLUSTER, *sizes)) for _ in range(ROUNDS)]
    gain = median(many[0] / one[0] for one, many in pairs)
    show(f"{name}: the cluster over 1 thread", f"{gain:.1f} x", f"{target} x", gain >= target)
    (_, alone), (_, spread) = pairs[0]
    show(
        "  test AUC of each", f"{spread:.4f}, {alone:.4f}", "within 0.001", spread >= alone - 0.001
    )


def main() -> None:
    for name, (batch, rows_per_slice, _) in SIZES.items():
        estimate(name, batch, rows_per_slice)
    if len(os.sched_getaffinity(0)) < THREADS:
        show(f"{SERVERS} servers and {WORKERS} workers over 1 thread", "not on this machine")
        return
    for name, (batch, rows_per_slice, target) in SIZES.items():
        measure(name, ["--batch", batch, "--slice", rows_per_slice], target)


if __name__ == "__main__":
    main()
