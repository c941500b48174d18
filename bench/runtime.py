"""Barriers beside PyTorch's TCPStore, and empty jobs beside multiprocessing.Pool.

Each pair runs in the same processes, in alternating bursts, and the figures are medians. This
needs the Python of scripts/setup-torch.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta

from common import MUSTER, show

import muster

BURSTS = 9
WORKERS = 2
JOBS = 20_000


def rate_of(burst: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    burst()
    return count / (time.perf_counter() - start)


def compare(count: int, *bursts: Callable[[], object]) -> list[float]:
    rates = [[rate_of(burst, count) for burst in bursts] for _ in range(BURSTS + 1)]
    return [statistics.median(column) for column in zip(*rates[1:], strict=True)]


def time_barriers(run: muster.Run) -> None:
    from torch.distributed import TCPStore

    patience, count, passed = timedelta(minutes=5), 2_000 // run.size, 0
    if run.rank == 0:
        store = TCPStore("127.0.0.1", 0, None, True, patience, wait_for_workers=False)
        run.publish("port", store.port)
    else:
        store = TCPStore("127.0.0.1", run.setting("port"), None, False, patience)

    def ours() -> None:
        for _ in range(count):
            run.barrier("step")

    def theirs() -> None:
        """As PyTorch's own barrier on a store: the last to add sets the key that all wait for."""
        nonlocal passed
        for _ in range(count):
            passed += 1
            if store.add(f"count-{passed}", 1) == run.size:
                store.set(f"open-{passed}", "")
            store.wait([f"open-{passed}"])

    own, peer = compare(count, ours, theirs)
    run.barrier("the store may go")
    if run.rank == 0:
        figure = f"{1e6 / own:.0f} / {1e6 / peer:.0f} µs, {own / peer:.1f} x"
        show(f"barrier of {run.size} processes / TCPStore", figure, "2 x", own >= 2 * peer)


def echo(data: bytes) -> bytes:
    return data


def time_jobs() -> None:
    with multiprocessing.get_context("spawn").Pool(WORKERS) as pool, muster.join() as run:
        jobs = [b""] * JOBS

        def one_by_one() -> None:
            for _ in [run.farm.submit(job) for job in jobs]:
                run.farm.collect()

        own, single, peer, chunked = compare(
            JOBS,
            lambda: run.farm.map(jobs),
            one_by_one,
            lambda: pool.map(echo, jobs, chunksize=1),
            lambda: pool.map(echo, jobs),
        )
    for name, rate in ("map", own), ("submit and collect", single):
        figure = f"{rate / 1e3:.0f}k / {peer / 1e3:.0f}k a second, {rate / peer:.1f} x"
        show(f"empty jobs by {name} / Pool.map, a job a task", figure, "2 x", rate >= 2 * peer)
    show(f"Pool.map with the {JOBS:,} in {4 * WORKERS} tasks", f"{chunked / 1e3:.0f}k a second")


def main() -> None:
    part = sys.argv[1:]
    if part == ["barriers"]:
        with muster.join() as run:
            time_barriers(run)
    elif part == ["jobs"] and os.environ["MUSTER_RANK"] == "0":
        time_jobs()
    elif part == ["jobs"]:
        with muster.join() as run:
            run.farm.serve(lambda _, data: data)
    else:
        launch(2, "barriers")
        launch(8, "barriers")
        launch(1 + WORKERS, "jobs")


def launch(ranks: int, part: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        words = [MUSTER, "run", "-n", ranks, "--out", out, "--", sys.executable, __file__, part]
        output = subprocess.check_output([str(word) for word in words], text=True)
    print(output.replace("[0] ", ""), end="", flush=True)


if __name__ == "__main__":
    main()
