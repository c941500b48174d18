"""How long training stands still for a checkpoint of 8 million ids, and how much a delta writes.

Every cell of the data is an id of its own, so an epoch changes the whole table and a hundredth of
an epoch changes a hundredth of it. Usage: checkpoints.py [threads|cluster]

A step is also delayed by whatever else takes a core or stalls the machine, and on a virtual machine
heavy writing does that by itself. So each save is followed by two controls in the same run: dd
writes as many bytes while training goes on, and then nothing is written. The verdict is on the
steps during a save as they are, with nothing taken off. ROUNDS sets the number of saves.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from common import MUSTER, RUN, WORK, show, timed, train

ROUNDS = int(os.environ.get("ROUNDS", 5))
COLUMNS, BATCH, EPOCH = 8, 1000, 1000  # The last is in steps.
LEARNING = ("--model", "fm", "--min-count", 1, "--batch", BATCH, "--holdout", 0, "--epochs", 9999)
LAG_SECONDS = 0.6  # A cluster reports its steps up to two series late.
DD_BLOCK = 8 << 20  # dd syncs after each, as often as a checkpoint's writer starts the disk.


@dataclass
class Layout:
    flags: tuple[object, ...]
    writers: int  # The threads that write a checkpoint while training goes on.
    niceness: int  # Theirs.


LAYOUTS = {"threads": Layout((), 1, 0), "cluster": Layout(("--servers", 2, "--workers", 1), 2, 10)}


@dataclass
class Round:
    """The samples of step_seconds around one save."""

    snapshot_seconds: float
    saving: list[Any]
    beside_dd: list[Any]
    calm: list[Any]


def distinct_ids() -> Path:
    path = WORK / f"distinct-{COLUMNS}-{BATCH * EPOCH}.csv"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        header = ",".join(["label", *(f"c{column}" for column in range(COLUMNS))])
        rows = (f"{int(row % 3 == 0)}{f',v{row:x}' * COLUMNS}\n" for row in range(BATCH * EPOCH))
        path.write_text(header + "\n" + "".join(rows))
    return path


def last_sample(name: str) -> Any:
    lines = map(json.loads, (RUN / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["name"] == name][-1]


def go_on_words(layout: Layout, *flags: object) -> list[str]:
    words = [MUSTER, "train", distinct_ids(), "--label", "label", "--out", RUN, *LEARNING]
    return [str(word) for word in (*words, *layout.flags, *flags)]


def new_samples(process: subprocess.Popen[bytes], old_file: int, after: int) -> Iterator[Any]:
    """Follows the metrics of a run that resumes from a step. It replaces the file as it starts."""
    path, pending = RUN / "metrics.jsonl", ""
    while path.stat().st_ino == old_file and process.poll() is None:
        time.sleep(0.05)
    with path.open() as growing:
        while process.poll() is None:
            time.sleep(0.05)
            *lines, pending = (pending + growing.read()).split("\n")
            yield from (each for each in map(json.loads, lines) if each.get("step", 0) > after)
    raise RuntimeError("training ended before the last save")


def samples_until(stream: Iterator[Any], name: str) -> list[Any]:
    found = [next(stream)]
    while found[-1]["name"] != name:
        found.append(next(stream))
    return found


def samples_while(stream: Iterator[Any], writers: list[subprocess.Popen[bytes]]) -> list[Any]:
    """Goes on for a while after the writers have ended, for the steps that are reported late."""
    found, end = [], time.monotonic() + LAG_SECONDS
    while time.monotonic() < end:
        found.append(next(stream))
        if any(writer.poll() is None for writer in writers):
            end = time.monotonic() + LAG_SECONDS
    if any(writer.returncode != 0 for writer in writers):
        raise RuntimeError("dd failed")
    if any(sample["name"] == "checkpoint" for sample in found):
        raise RuntimeError("the next save began too soon, since the disk has become slower")
    return found


def start_dd(layout: Layout, number: int, table_bytes: int) -> subprocess.Popen[bytes]:
    blocks = table_bytes // layout.writers // DD_BLOCK
    words = [
        "dd",
        "if=/dev/zero",
        f"of={RUN / f'dd-{number}'}",
        f"bs={DD_BLOCK}",
        f"count={blocks}",
    ]
    return subprocess.Popen(["nice", f"-n{layout.niceness}", *words, "oflag=dsync", "status=none"])


def named(name: str, samples: list[Any]) -> list[Any]:
    return [sample for sample in samples if sample["name"] == name]


def watch_round(stream: Iterator[Any], layout: Layout, table_bytes: int) -> Round:
    before = samples_until(stream, "checkpoint")
    during = samples_until(stream, "checkpoint_write_seconds") + samples_while(stream, [])
    writers = [start_dd(layout, number, table_bytes) for number in range(layout.writers)]
    beside_dd = named("step_seconds", samples_while(stream, writers))
    steps, saved = named("step_seconds", before + during), before[-1]["fields"]["step"]
    saving = [each for each in steps if each["step"] > saved]
    calm = steps[-2 * len(saving) : -len(saving)]
    return Round(named("checkpoint_seconds", before + during)[-1]["max"], saving, beside_dd, calm)


def watch_saves(layout: Layout, full_seconds: float, table_bytes: int) -> tuple[list[Round], float]:
    """Every entry changes between two saves, so each is a base. Also gives the peak in MB."""
    every_ms = round(1000 * (5 + 5 * full_seconds))
    words = go_on_words(layout, "--checkpoint-every", f"{every_ms}ms", "--metrics-every", "100ms")
    old_file = (RUN / "metrics.jsonl").stat().st_ino
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            stream = new_samples(process, old_file, EPOCH + EPOCH // 100)
            rounds = [watch_round(stream, layout, table_bytes) for _ in range(ROUNDS)]
            status = Path(f"/proc/{process.pid}/status").read_text()
        finally:
            process.kill()
    return rounds, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def mean_step(samples: list[Any]) -> float:
    return float(sum(each["sum"] for each in samples) / sum(each["count"] for each in samples))


def show_pauses(rounds: list[Round], full_seconds: float) -> None:
    snapshot = max(each.snapshot_seconds for each in rounds)
    show(f"  the pause for a snapshot, at worst of {len(rounds)}", f"{snapshot * 1e3:.1f} ms")
    longest = {
        "during a save": [max(each["max"] for each in one.saving) for one in rounds],
        "beside dd": [max(each["max"] for each in one.beside_dd) for one in rounds],
        "with no writing": [max(each["max"] for each in one.calm) for one in rounds],
    }
    for when, seconds in longest.items():
        figure = f"{median(seconds) * 1e3:.1f}, {max(seconds) * 1e3:.1f} ms"
        show(f"  the longest step {when}: median, worst", figure)
    share = max(snapshot, median(longest["during a save"])) / full_seconds
    show("  that median during a save, over a full save", f"{share:.1%}", "2%", share < 0.02)
    show("  and beside dd", f"{median(longest['beside dd']) / full_seconds:.1%}")
    slowdown = median(mean_step(each.saving) / mean_step(each.calm) for each in rounds)
    show("  the mean step during a save, over that with no writing", f"{slowdown:.2f} x")


def measure(name: str) -> None:
    layout = LAYOUTS[name]
    # With only one checkpoint to keep, the last is synced like any other.
    flags = (*LEARNING, *layout.flags, "--max-steps", EPOCH, "--keep-checkpoints", 1)
    first = train(distinct_ids(), *flags)
    full_seconds = last_sample("checkpoint_seconds")["sum"]
    table_bytes = last_sample("checkpoint_bytes")["value"]
    what = f"{name}: a full save of {first.result()['ids']:,} ids, standing still"
    show(what, f"{full_seconds:.2f} s, {table_bytes / 1e9:.2f} GB")

    timed(*go_on_words(layout, "--max-steps", EPOCH + EPOCH // 100))
    older, newer = sorted((RUN / "checkpoints").iterdir())
    kept = {path.stat().st_ino for path in older.iterdir()}
    written = sum(path.stat().st_size for path in newer.iterdir() if path.stat().st_ino not in kept)
    share = written / table_bytes
    show("  written after 1% of the ids changed", f"{share:.2%} of the table", "5%", share < 0.05)

    rounds, peak_mb = watch_saves(layout, full_seconds, int(table_bytes))
    show_pauses(rounds, full_seconds)
    if not layout.flags:
        figure = f"{peak_mb:.0f}, {first.peak_mb:.0f} MB"
        show("  peak memory, and with no save while training", figure)


def main() -> None:
    for name in sys.argv[1:] or LAYOUTS:
        measure(name)


if __name__ == "__main__":
    main()
