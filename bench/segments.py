"""Kept rows: the start of a rerun, what a row costs a coordinator, and the AUC of each shuffle."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median

from common import MUSTER, ONE_EPOCH, RUN, WORK, auc_on, click_log, show, train, train_words
from limits import EVENTS, events

from cluster import cpu_seconds, running_words, status_with

LARGE_ROWS = 10_000_000
SEEDS = 2
# Before a rerun. A virtual machine gives free pages back meanwhile, which makes them slow to clear.
PAUSE_SECONDS = 5
WORKER_SECONDS = 5
MANY_WORKERS = 100
ENDLESS = ("--holdout", "0", "--epochs", "10000", "--checkpoint-every", "1h")


def seconds_to_first_step(words: list[str]) -> float:
    """Until `muster status` shows a step. The run is then killed."""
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
        first_run = seconds_to_first_step(words)
        time.sleep(PAUSE_SECONDS)
        pairs.append((first_run, seconds_to_first_step(words)))
    first, again = (median(times) for times in zip(*pairs, strict=True))
    share = median(rerun / run for run, rerun in pairs)
    show("first step of a run, and of its rerun", f"{first:.2f} s, {again:.2f} s")
    show("  the rerun's share", f"{share:.1%}", "10%", share <= 0.1)


def coordinator_share(words: list[str], least_step: int) -> float:
    """Of the processor time, over some seconds of two workers' in the middle of a run."""
    with running_words([*words, "--servers", "1", "--workers", "2", *ENDLESS]):
        members = status_with(2, least_step)["members"]
        pids = [
            [it["pid"] for it in members if it["role"] == role]
            for role in ("coordinator", "worker")
        ]
        # Answering `muster status` would cost the coordinator time, so it is not asked meanwhile.
        before = [cpu_seconds(of) for of in pids]
        while cpu_seconds(pids[1]) - before[1] < WORKER_SECONDS:
            time.sleep(0.1)
        coordinator, workers = (cpu_seconds(of) - at for of, at in zip(pids, before, strict=True))
    return coordinator / workers


def measure_coordinator(data: Path, batch: int, rows_per_slice: int, *more: object) -> None:
    sizes = ["--batch", batch, "--slice", rows_per_slice, *more]
    share = coordinator_share(train_words(data, *sizes), 1 + 100_000 // batch)
    what = " ".join(map(str, ["coordinator over workers,", *sizes]))
    show(what, f"{share:.2%}", "" if "--cache" in more else "0.5%", share <= 0.005)


def measure_tower_coordinator(cache: str) -> None:
    """With `--cache off`, the coordinator makes the rows and sends them."""
    words = train_words(events(300_000, 10_000, 5_000), *EVENTS, "--cache", cache)
    label = words.index("--label")
    share = coordinator_share([*words[:label], *words[label + 2 :], "--ignore", "label"], 100)
    show(f"coordinator over workers, two towers, --cache {cache}", f"{share:.2%}")


def measure_crowded_coordinator(data: Path) -> None:
    """Jobs, results and metrics come at fixed intervals, however few cores the workers share."""
    members = ["--servers", 4, "--workers", MANY_WORKERS, "--threads", 1]
    sizes = ["--batch", 256 * MANY_WORKERS, "--slice", 256]
    with running_words([*train_words(data, *members, *sizes), *ENDLESS]):
        coordinator = [status_with(MANY_WORKERS, 10)["members"][0]["pid"]]
        before = cpu_seconds(coordinator)
        time.sleep(WORKER_SECONDS)
        share = (cpu_seconds(coordinator) - before) / WORKER_SECONDS
    show(f"coordinator of {MANY_WORKERS} workers and 4 servers", f"{share:.1%} of a core")


def sorted_copy(data: Path, name: str, columns: slice) -> Path:
    path = WORK / f"flights-by-{name}.csv"
    if not path.exists():
        text = subprocess.run(["zstdcat", data], capture_output=True, check=True).stdout
        header, *rows = text.splitlines(keepends=True)
        rows.sort(key=lambda row: row.split(b",")[columns])
        path.write_bytes(b"".join([header, *rows]))
    return path


def measure_shuffles(name: str, data: Path, test: Path) -> None:
    def auc_of(shuffle: str, seed: int) -> float:
        sizes = ["--batch", 8192, "--slice", 2048]
        train(data, *ONE_EPOCH, *sizes, "--shuffle", shuffle, "--seed", seed)
        return auc_on(test)

    rows, runs = (mean(auc_of(how, 1 + seed) for seed in range(SEEDS)) for how in ("rows", "runs"))
    what = f"AUC by rows and by runs, flights {name}"
    show(what, f"{rows:.4f}, {runs:.4f}", "within 0.001", runs >= rows - 0.001)


def main() -> None:
    data = click_log(1_000_000)
    measure_rerun(click_log(LARGE_ROWS))
    measure_coordinator(data, 8192, 1024, "--cache", "off", "--shuffle", "rows")
    measure_coordinator(data, 1024, 256)
    measure_coordinator(data, 4096, 256)
    for rows_per_slice in (1024, 4096, 16384):
        measure_coordinator(data, 8 * rows_per_slice, rows_per_slice)
    measure_coordinator(data, 8192, 1024, "--hidden", "400,400,400")
    measure_crowded_coordinator(data)
    for cache in ("off", "on"):
        measure_tower_coordinator(cache)
    if len(sys.argv) > 1:
        flights, test = (Path(sys.argv[1], "flights", f"{n}.csv.zst") for n in ("train", "test"))
        measure_shuffles("as given", flights, test)
        measure_shuffles("by label", sorted_copy(flights, "label", slice(0, 1)), test)
        measure_shuffles("by date", sorted_copy(flights, "date", slice(1, 3)), test)


if __name__ == "__main__":
    main()
