"""A cluster on one host: starting, recovering, idling, and its speed beside threads."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any

from common import (
    BUILD,
    MUSTER,
    ONE_EPOCH,
    RUN,
    auc_on,
    click_log,
    show,
    timed,
    train,
    train_words,
)

KILLS = 10
AFTER_KILL_S = 1
AT_WORK_S = 0.04  # Of processor time, which is more than a worker takes to start.
IDLE_S = 5
KILL_EVERY_S = 5
DEADLINE_S = 120


@contextmanager
def running_words(words: list[str]) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, stdout=quiet, stderr=quiet) as process:
        try:
            yield
        finally:
            process.terminate()


def running(data: Path, *flags: object) -> AbstractContextManager[None]:
    return running_words(train_words(data, *flags))


def status_with(workers: int, least_step: int = 0) -> Any:
    deadline = time.monotonic() + DEADLINE_S
    while time.monotonic() < deadline:
        asked = subprocess.run([MUSTER, "status", RUN, "--json"], capture_output=True)
        status = json.loads(asked.stdout or '{"members": [], "step": 0}')
        present = sum(member["role"] == "worker" for member in status["members"])
        if present == workers and status["step"] >= least_step:
            return status
        time.sleep(0.05)
    raise TimeoutError(f"the run did not get {workers} workers")


def worker_pids(status: Any) -> list[int]:
    """In the order in which they joined."""
    return [member["pid"] for member in status["members"] if member["role"] == "worker"]


def step_samples() -> list[Any]:
    samples = map(json.loads, (RUN / "metrics.jsonl").read_text().splitlines())
    return [each for each in samples if each["name"] == "step_seconds"]


def measure_recovery(data: Path, workers: int, *more: object) -> None:
    """The longest step that is reported in the second after each kill, and in the one before."""
    flags = [
        "--servers",
        1,
        "--workers",
        workers,
        "--model",
        "fm",
        "--metrics-every",
        "50ms",
        *more,
    ]
    kills = []
    with running(data, *flags, "--holdout", 0, "--epochs", 10_000, "--checkpoint-every", "1h"):
        for _ in range(KILLS):
            victim = status_with(workers, least_step=10)["members"][-1]["pid"]
            time.sleep(AFTER_KILL_S)
            kills.append(time.time())
            os.kill(victim, signal.SIGKILL)
            time.sleep(AFTER_KILL_S)
    samples = step_samples()
    longest = [(datetime.fromisoformat(it["time"]).timestamp(), it["max"]) for it in samples]

    def longest_ms(at: float) -> float:
        return float(1000 * max(took for when, took in longest if at < when < at + AFTER_KILL_S))

    pauses_ms = [longest_ms(at) for at in kills]
    calm_ms = median(longest_ms(at - AFTER_KILL_S) for at in kills)
    usual_ms = 1000 * median(it["sum"] / it["count"] for it in samples)
    killed = " ".join(map(str, [f"1 of {workers} workers", *more]))
    what = f"pause after kill -9 of {killed} (a step takes {usual_ms:.0f} ms)"
    figure = f"{median(pauses_ms):.0f} ms, worst {max(pauses_ms):.0f} ms"
    show(what, figure, "100 ms", max(pauses_ms) <= 100)
    show("  the longest step in a second with no kill", f"{calm_ms:.0f} ms")


def measure_replacement(data: Path) -> None:
    """From the kill of one of two workers until its replacement has computed for a while."""
    flags = ["--servers", 1, "--workers", 2, "--cache", "on", "--holdout", 0, "--epochs", 10_000]
    delays = []
    with running(data, *flags, "--checkpoint-every", "1h"):
        for kill in range(KILLS):
            time.sleep(AFTER_KILL_S * (1 + kill / KILLS))  # So that each meets another moment.
            before = worker_pids(status_with(2, least_step=10))
            start = time.monotonic()
            os.kill(before[-1], signal.SIGKILL)
            while (added := worker_pids(status_with(2))[-1]) in before:
                pass
            while cpu_seconds([added]) < AT_WORK_S:
                time.sleep(0.005)
            delays.append(time.monotonic() - start)
    what = f"from a kill until the replacement has had {AT_WORK_S} s of processor time"
    show(what, f"{median(delays):.2f} s, worst {max(delays):.2f} s")


def step_rate(kills: bool) -> float:
    """Over the next KILL_EVERY_S of a run with two workers, of which it may first kill one."""
    before, start = status_with(2), time.monotonic()
    if kills:
        os.kill(before["members"][-1]["pid"], signal.SIGKILL)
    time.sleep(KILL_EVERY_S)
    return float(status_with(2)["step"] - before["step"]) / (time.monotonic() - start)


def measure_speed_under_kills(data: Path, *more: object) -> None:
    """Calm stretches and others take turns in one run, so that the machine's drift cancels."""
    with running(data, "--servers", 1, "--workers", 2, "--holdout", 0, "--epochs", 10_000, *more):
        status_with(2, least_step=200)
        rounds = [[step_rate(kills) for kills in (False, True)] for _ in range(KILLS)]
    calm, disturbed = (sum(rates) for rates in zip(*rounds, strict=True))
    kept = disturbed / calm
    what = " ".join(map(str, ["speed kept with a worker killed every 5 s", *more]))
    show(what, f"{kept:.1%}", "95%", kept >= 0.95)


def measure_start(data: Path) -> None:
    flags = ["--model", "lr", "--max-steps", 1, "--holdout", 0]
    alone = median(train(data, *flags).seconds for _ in range(9))
    seconds = median(train(data, *flags, "--servers", 2, "--workers", 5).seconds for _ in range(9))
    what = f"8 processes start, take a step and exit (1 process: {alone:.3f} s)"
    show(what, f"{seconds:.3f} s", "0.3 s", seconds <= 0.3)


def measure_pull_and_push() -> None:
    rates = [float(timed(BUILD / "bench" / "pull_push").output) for _ in range(5)]
    figure = f"{median(rates):,.0f} keys/s"
    show("pull, push and apply 10,000 keys x 16 floats", figure, "4,000,000", median(rates) >= 4e6)


def measure_against_threads(data: Path) -> None:
    flags = ["--hidden", "400,400,400", "--batch", 1024, "--slice", 256, *ONE_EPOCH]
    layouts = [["--threads", 2], ["--servers", 1, "--workers", 2]]
    rounds = [
        [train(data, *flags, *layout).result()["rows_per_second"] for layout in layouts]
        for _ in range(9)
    ]
    threads, cluster = (median(rates) for rates in zip(*rounds, strict=True))
    show("deepfm 400,400,400: 2 threads", f"{threads:,.0f} rows/s")
    show("deepfm 400,400,400: 1 server and 2 workers", f"{cluster:,.0f} rows/s")
    kept = median(spread / alone for alone, spread in rounds)
    show("  share kept", f"{kept:.0%}", "70%", kept >= 0.7)


def measure_async(data: Path, test: Path) -> None:
    aucs = []
    for mode in ("exact", "async"):
        done = train(data, *ONE_EPOCH, "--servers", 2, "--workers", 4, "--mode", mode)
        aucs.append(auc_on(test))
        figure = f"{done.result()['rows_per_second']:,.0f} rows/s, AUC {aucs[-1]:.4f}"
        show(f"deepfm on 2 servers and 4 workers, {mode}", figure)
    show("  AUC lost by async", f"{aucs[0] - aucs[1]:.4f}", "0.003", aucs[0] - aucs[1] <= 0.003)


def cpu_seconds(pids: list[int]) -> float:
    threads = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def bytes_moved(pids: list[int]) -> int:
    """Read and written, to sockets too."""
    return sum(
        int(Path(f"/proc/{pid}/io").read_text().split()[at]) for pid in pids for at in (1, 3)
    )


def measure_costs(data: Path) -> None:
    """What each role spends on a row, with slices large enough for many workers."""
    batch, roles = 8192, ("coordinator", "server", "worker")
    flags = ["--servers", 1, "--workers", 2, "--batch", batch, "--slice", 1024, "--holdout", 0]
    with running(data, *flags, "--epochs", 10_000, "--checkpoint-every", "1h", "--threads", 1):
        readings = []
        for step in (130, 250):
            status = status_with(2, step)
            pids = [[it["pid"] for it in status["members"] if it["role"] == role] for role in roles]
            readings.append((status["step"], [(cpu_seconds(of), bytes_moved(of)) for of in pids]))
    (first, before), (last, after) = readings
    rows = (last - first) * batch
    for role, start, end in zip(roles, before, after, strict=True):
        figure = (
            f"{(end[0] - start[0]) / rows * 1e6:.3f} us, {(end[1] - start[1]) / rows:,.0f} bytes"
        )
        show(f"a row of deepfm 64,32 costs the {role}", figure)


def measure_many_workers(data: Path) -> None:
    flags = ["--servers", 2, "--workers", 64, "--slice", 16, *ONE_EPOCH]
    done = train(data, *flags)
    workers = done.result()["workers"]
    show("64 workers train 100,000 rows", f"{done.seconds:.2f} s", "all finish", workers == 64)
    with running(data, *flags, "--wait-for", 65):
        pids = [member["pid"] for member in status_with(64)["members"]]
        time.sleep(1)
        before = cpu_seconds(pids)
        time.sleep(IDLE_S)
        share = (cpu_seconds(pids) - before) / IDLE_S / len(pids)
    show("CPU of an idle member", f"{share:.3%} of a core", "under 0.1%", share < 0.001)


def main() -> None:
    medium = click_log(100_000)
    measure_start(click_log(1000))
    measure_pull_and_push()
    measure_recovery(medium, workers=2)
    measure_recovery(medium, 2, "--cache", "on")
    measure_recovery(medium, workers=1)
    measure_replacement(click_log(1_000_000))
    measure_speed_under_kills(medium)
    measure_speed_under_kills(medium, "--cache", "on")
    measure_against_threads(medium)
    measure_async(click_log(1_000_000), click_log(200_000, part=2))
    measure_costs(click_log(1_000_000))
    measure_many_workers(medium)


if __name__ == "__main__":
    main()
