"""Kept rows: the start of a rerun, what a row costs a coordinator, and the AUC of each shuffle."""

import json
import subprocess
import time
from pathlib import Path
from statistics import mean, median

from common import MUSTER, ONE_EPOCH, RUN, WORK, auc_on, click_log, show, train, train_words

from cluster import cpu_seconds, running, status_with

LARGE_ROWS = 10_000_000
SEEDS = 3


def seconds_to_first_step(words: list[str]) -> float:
    """Until the run shows its first step, which it does as it validates or ends."""
    start = time.perf_counter()
    with subprocess.Popen(
        words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr is not None
        next(line for line in process.stderr if "training deepfm on" in line)
        while json.loads(ask_status())["step"] == 0:
            time.sleep(0.002)
        seconds = time.perf_counter() - start
        process.kill()
    return seconds


def ask_status() -> bytes:
    return subprocess.run([MUSTER, "status", RUN, "--json"], capture_output=True, check=True).stdout


def measure_rerun(data: Path, rounds: int = 3) -> None:
    """The first run is killed at its first step, and the same command is run again."""
    pairs = []
    for _ in range(rounds):
        words = train_words(data)
        pairs.append((seconds_to_first_step(words), seconds_to_first_step(words)))
    first, again = (median(times) for times in zip(*pairs, strict=True))
    share = median(rerun / run for run, rerun in pairs)
    show("first step of a run, and of its rerun", f"{first:.2f} s, {again:.2f} s")
    show("  the rerun's share", f"{share:.1%}", "10%", share <= 0.1)


def measure_coordinator(data: Path, batch: int, rows_per_slice: int, *more: object) -> None:
    """Over the second half million rows and the next million, which end an epoch."""
    flags = ["--servers", 1, "--workers", 2, "--batch", batch, "--slice", rows_per_slice, *more]
    endless = ["--holdout", 0, "--epochs", 10_000, "--checkpoint-every", "1h", "--threads", 1]
    readings = []
    with running(data, *flags, *endless):
        members = status_with(2, 500_000 // batch)["members"]
        pids = [
            [it["pid"] for it in members if it["role"] == role]
            for role in ("coordinator", "worker")
        ]
        # Answering `muster status` costs the coordinator more than a step does, so it is not asked
        # between the two readings.
        readings.append([cpu_seconds(of) for of in pids])
        while cpu_seconds(pids[1]) - readings[0][1] < 3:
            time.sleep(0.1)
        readings.append([cpu_seconds(of) for of in pids])
    coordinator, workers = (end - start for start, end in zip(*readings, strict=True))
    what = " ".join(map(str, ["coordinator over workers:", *flags[4:]]))
    is_target = not more and batch >= 8192
    share = coordinator / workers
    show(what, f"{share:.2%}", "0.5%" if is_target else "", share <= 0.005)


def sorted_copy(data: Path, column: int) -> Path:
    path = WORK / f"{data.stem}-by-{column}.csv"
    if not path.exists():
        header, *rows = data.read_bytes().splitlines(keepends=True)
        rows.sort(key=lambda row: row.split(b",", column + 1)[column])
        path.write_bytes(b"".join([header, *rows]))
    return path


def measure_shuffles(name: str, data: Path, test: Path, seeds: int = SEEDS) -> None:
    aucs = {}
    for shuffle in ("rows", "runs"):
        found = []
        for seed in range(1, seeds + 1):
            train(data, *ONE_EPOCH, "--batch", 8192, "--shuffle", shuffle, "--seed", seed)
            found.append(auc_on(test))
        aucs[shuffle] = mean(found)
    figure = f"{aucs['rows']:.4f}, {aucs['runs']:.4f}"
    is_met = aucs["runs"] >= aucs["rows"] - 0.001
    show(f"AUC by rows and by runs, {name}", figure, "within 0.001", is_met)


def main() -> None:
    data, test = click_log(1_000_000), click_log(200_000, part=2)
    measure_rerun(click_log(LARGE_ROWS))
    measure_coordinator(data, 8192, 1024, "--cache", "off", "--shuffle", "rows")
    for batch, rows_per_slice in [(1024, 256), (8192, 1024), (32768, 4096)]:
        measure_coordinator(data, batch, rows_per_slice)
    measure_shuffles("as written", data, test)
    measure_shuffles("sorted by label", sorted_copy(data, 0), test)
    measure_shuffles("sorted by an id", sorted_copy(data, 23), test)


if __name__ == "__main__":
    main()
