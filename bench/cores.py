"""Many threads against one, at the defaults.

Usage: cores.py. Any machine gives bounds for the steps and for the whole process, from the time of
each task (bench/chain.c). One with 16 cores also runs on them. ROUNDS sets how many pairs of runs
each median is of, but for the bounds of the whole process, which are of one pair.
"""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from common import BUILD, ONE_EPOCH, RUN, WORK, click_log, show, timed, train, train_words

THREADS = 16
ROUNDS = int(os.environ.get("ROUNDS", 3))
TARGETS = {"lr": 10, "fm": 8, "deepfm": 10}
WHOLE_PROCESS_TARGET = 8
WHOLE_PROCESS_ROWS = 10_000_000
WARM_STEPS, TIMED_STEPS = 40, 160

# A line of bench/chain.c: its letter, its nanoseconds, and what a turn held.
Mark = tuple[str, int, str]
# A task is some stretches. Each is a time on the task's own thread, and then the parts it shares.
Task = list[tuple[int, list[int]]]


@dataclass
class Round:
    """One call of the pool. Times are in nanoseconds."""

    is_pass: bool  # Over the input, so any number of threads share its chunks.
    tasks: list[Task] = field(default_factory=list)
    turns: Counter[str] = field(default_factory=Counter)  # How long each lock was held.

    def work(self) -> int:
        return sum(own + sum(parts) for task in self.tasks for own, parts in task)

    def chain(self) -> int:
        """The time with as many threads as there are tasks and parts."""
        return max(map(chain_of, self.tasks), default=0)

    def time_on(self, threads: int) -> int:
        shared = self.work() // threads if self.is_pass else schedule(self.tasks, threads)
        return max([shared, *self.turns.values()])


@dataclass
class Stretch:
    """Some of a run. Times are in nanoseconds."""

    serial: int = 0  # Outside all rounds.
    rounds: list[Round] = field(default_factory=list)

    def work(self) -> int:
        return self.serial + sum(each.work() for each in self.rounds)

    def chain(self) -> int:
        return self.serial + sum(each.chain() for each in self.rounds)

    def time_on(self, threads: int) -> int:
        return self.serial + sum(each.time_on(threads) for each in self.rounds)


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


def trace(rows: int, *flags: object) -> list[Mark]:
    path = WORK / "chain.txt"
    words = train_words(click_log(rows), *flags)[1:]
    timed("env", f"CHAIN_FILE={path}", BUILD / "bench/chain", *words)
    with path.open() as lines:
        return [(letter, int(time), held) for letter, time, held in map(str.split, lines)]


def stretch_of(marks: list[Mark]) -> Stretch:
    """The marks must not begin or end inside a round."""
    found, task, turns = Stretch(), Task(), Counter[str]()
    pending, is_pass = 0, False  # Only a later mark tells whose time `pending` is.
    for letter, time, held in marks:
        pending += time
        if letter in "LU":
            turns[held] += time if letter == "U" else 0
            continue
        if letter == "P":
            task[-1][1].append(pending)
        elif letter in "FT":
            task.append((pending, []))
            found.rounds[-1].turns += turns
        else:
            found.serial += pending
        if letter == "R":
            found.rounds.append(Round(is_pass))
        elif letter == "T":
            found.rounds[-1].tasks.append(task)
            task = []
        pending, is_pass = 0, letter == "I"
        turns.clear()
    return found


def places_of(marks: list[Mark], letter: str) -> list[int]:
    """The place after each mark with that letter."""
    return [at + 1 for at, mark in enumerate(marks) if mark[0] == letter]


def time_steps(flags: list[str], threads: int) -> Stretch:
    limits = ["--threads", threads, "--max-steps", WARM_STEPS + TIMED_STEPS, "--holdout", 0]
    marks = trace(1_000_000, *flags, *limits)
    ends = places_of(marks, "S")
    return stretch_of(marks[ends[WARM_STEPS - 1] : ends[-1]])


def estimate_steps(name: str, flags: list[str]) -> None:
    """Moving data between cores takes no time here, so these are bounds."""
    pairs = [(time_steps(flags, 1).work(), time_steps(flags, THREADS)) for _ in range(ROUNDS)]
    work = median(many.work() for _, many in pairs)
    chain = median(many.chain() for _, many in pairs)
    figure = f"{work / TIMED_STEPS / 1000:,.0f} / {chain / TIMED_STEPS / 1000:,.0f} us"
    show(f"{name}: a step's work / its longest chain", f"{figure} = {work / chain:.1f}")
    added = median(many.work() / one for one, many in pairs)
    show(f"{name}: that work / the work on 1 thread", f"{added:.2f}")
    bound = median(one / many.time_on(THREADS) for one, many in pairs)
    show(f"{name}: bound for {THREADS} threads over 1", f"{bound:.1f} x")


def time_stages(flags: list[object], threads: int) -> Counter[str]:
    """Each stage's time on so many threads. The writer of a checkpoint has one more thread, so its
    time counts only as far as a later save has to wait for it."""
    marks = trace(WHOLE_PROCESS_ROWS, *flags, "--threads", threads, "--checkpoint-every", "1h")
    cuts = places_of(marks, "N")
    names = ["survey", *(marks[cut - 1][2] for cut in cuts)]
    stages, writer_done, before = Counter[str](), 0, ""
    for name, begin, end in zip(names, [0, *cuts], [*cuts, len(marks)], strict=True):
        time = stretch_of(marks[begin:end]).time_on(threads)
        if name == "writer":
            writer_done = stages.total() + time
        elif name == "saving" and before != "writer":
            stages[name] += max(0, writer_done - stages.total()) + time
        else:
            stages[name] += time
        before = name
    return stages


def estimate_whole_process(name: str, flags: list[object]) -> None:
    """The disk takes no time here either."""
    one, many = time_stages(flags, 1), time_stages(flags, THREADS)
    for stage, time in one.items():
        figure = f"{time / 1e9:.2f} and {many[stage] / 1e9:.2f} s"
        show(f"{name}: {stage}, on 1 thread and on {THREADS}", figure)
    kept = sum(file.stat().st_size for file in RUN.rglob("*") if file.is_file())
    show(f"{name}: left on the disk", f"{kept / 1e9:.2f} GB")
    bound = one.total() / many.total()
    show(f"{name}: bound for the whole process, {THREADS} threads over 1", f"{bound:.1f} x")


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
        estimate_steps(model, ["--model", model])
        estimate_whole_process(model, ["--model", model, *ONE_EPOCH])
    estimate_whole_process("deepfm with validation", ["--epochs", 1])
    estimate_steps("deepfm 400,400,400", ["--hidden", "400,400,400"])
    if len(os.sched_getaffinity(0)) < THREADS:
        show(f"{THREADS} threads over 1", "not on this machine")
        return
    for model, target in TARGETS.items():
        steps, _ = measure(model, 1_000_000)
        what = f"{model}: {THREADS} threads over 1"
        show(f"{what}, steps alone", f"{steps:.1f} x", f"{target} x", steps >= target)
        _, whole = measure(model, WHOLE_PROCESS_ROWS)
        is_met = whole >= WHOLE_PROCESS_TARGET
        show(f"{what}, 10 million rows", f"{whole:.1f} x", f"{WHOLE_PROCESS_TARGET} x", is_met)


if __name__ == "__main__":
    main()
