"""Many threads against one, at the defaults.

Usage: cores.py. Any machine gives each step's work over its longest chain, from the time of each
task (bench/chain.c). One with 16 cores also runs on them. ROUNDS sets how many pairs of runs each
of its medians is of.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from common import BUILD, ONE_EPOCH, WORK, click_log, show, timed, train, train_words

THREADS = 16
ROUNDS = int(os.environ.get("ROUNDS", 3))
TARGETS = {"lr": 10, "fm": 8, "deepfm": 10}
WHOLE_PROCESS_TARGET = 8
WARM_STEPS, TIMED_STEPS = 40, 160

# A task is some stretches. Each is a time on the task's own thread, and then the parts it shares.
Task = list[tuple[int, list[int]]]


@dataclass
class Steps:
    """What some steps did, in nanoseconds."""

    serial: int = 0  # Outside all rounds.
    rounds: list[list[Task]] = field(default_factory=list)

    def work(self) -> int:
        stretches = (stretch for tasks in self.rounds for task in tasks for stretch in task)
        return self.serial + sum(own + sum(parts) for own, parts in stretches)

    def chain(self) -> int:
        """The time with as many threads as there are tasks and parts."""
        return self.serial + sum(max(map(chain_of, tasks), default=0) for tasks in self.rounds)

    def time_on(self, threads: int) -> int:
        return self.serial + sum(schedule(tasks, threads) for tasks in self.rounds)


def chain_of(task: Task) -> int:
    return sum(own + max(parts, default=0) for own, parts in task)


def schedule(tasks: list[Task], threads: int) -> int:
    """When a round ends, if each task and part goes to the thread that is free first."""
    free = [0] * threads
    leading: dict[int, Iterator[tuple[int, list[int]]]] = {}
    for task in tasks:
        thread = min(set(range(threads)) - set(leading), key=free.__getitem__)
        if len(task) == 1:
            free[thread] += task[0][0]
        else:
            leading[thread] = iter(task)
    while leading:
        leader = min(leading, key=free.__getitem__)
        own, parts = next(leading[leader])
        start = end = free[leader] = free[leader] + own
        takers = [leader, *(set(range(threads)) - set(leading))]
        for part in parts:
            thread = min(takers, key=lambda each: max(free[each], start))
            free[thread] = max(free[thread], start) + part
            end = max(end, free[thread])
        free[leader] = end
        if not parts:
            del leading[leader]
    return max(free)


def time_tasks(flags: list[str], threads: int) -> Steps:
    path = WORK / "chain.txt"
    limits = ["--threads", threads, "--max-steps", WARM_STEPS + TIMED_STEPS, "--holdout", 0]
    words = train_words(click_log(1_000_000), *flags, *limits)[1:]
    timed("env", f"CHAIN_FILE={path}", BUILD / "bench/chain", *words)
    lines = [line.split() for line in path.read_text().splitlines()]
    ends = [at for at, (letter, _) in enumerate(lines) if letter == "S"]
    found, task = Steps(), Task()
    for letter, text in lines[ends[WARM_STEPS - 1] + 1 : ends[-1] + 1]:
        if letter == "P":
            task[-1][1].append(int(text))
        elif letter in "FT":
            task.append((int(text), []))
        else:
            found.serial += int(text)
        if letter == "R":
            found.rounds.append([])
        elif letter == "T":
            found.rounds[-1].append(task)
            task = []
    return found


def estimate(name: str, flags: list[str]) -> None:
    """Moving data between cores takes no time here, so these are bounds."""
    alone, divided = time_tasks(flags, 1).work(), time_tasks(flags, THREADS)
    work, chain = divided.work(), divided.chain()
    figure = f"{work / TIMED_STEPS / 1000:,.0f} / {chain / TIMED_STEPS / 1000:,.0f} us"
    show(f"{name}: a step's work / its longest chain", f"{figure} = {work / chain:.1f}")
    show(f"{name}: that work / the work on 1 thread", f"{work / alone:.2f}")
    show(f"{name}: bound for {THREADS} threads over 1", f"{alone / divided.time_on(THREADS):.1f} x")


def measure(model: str, rows: int) -> tuple[float, float]:
    """The gain of the steps alone, and that of the whole process."""
    words = (click_log(rows), "--model", model, *ONE_EPOCH, "--threads")
    pairs = [(train(*words, 1), train(*words, THREADS)) for _ in range(ROUNDS)]
    rates = [[each.result()["rows_per_second"] for each in pair] for pair in pairs]
    return (
        median(many / one for one, many in rates),
        median(one.seconds / many.seconds for one, many in pairs),
    )


def main() -> None:
    for model in TARGETS:
        estimate(model, ["--model", model])
    estimate("deepfm 400,400,400", ["--hidden", "400,400,400"])
    if len(os.sched_getaffinity(0)) < THREADS:
        show(f"{THREADS} threads over 1", "not on this machine")
        return
    for model, target in TARGETS.items():
        steps, _ = measure(model, 1_000_000)
        what = f"{model}: {THREADS} threads over 1"
        show(f"{what}, steps alone", f"{steps:.1f} x", f"{target} x", steps >= target)
        _, whole = measure(model, 10_000_000)
        is_met = whole >= WHOLE_PROCESS_TARGET
        show(f"{what}, 10 million rows", f"{whole:.1f} x", f"{WHOLE_PROCESS_TARGET} x", is_met)


if __name__ == "__main__":
    main()
