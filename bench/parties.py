"""Two parties training on one host, beside one that has the pooled table, and over a slow link."""

import asyncio
import contextlib
import shutil
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from common import ONE_EPOCH, WORK, Timing, click_log, free_port, show, timed_pair, train

ROWS = 400_000
PAIRS = 15
DEEPFM = ("--model", "deepfm", "--hidden", "64,32", *ONE_EPOCH)
ROUND_TRIP_S = 0.05
# Each party gets half of the counts and half of the categories.
COLUMNS = {"guest": "1-8,15-27", "host": "9-14,28-40"}


def join(log: Path) -> None:
    sides = []
    for (name, columns), role in zip(COLUMNS.items(), ("leader", "follower"), strict=True):
        table = WORK / f"{name}.csv"
        lines = subprocess.check_output(["cut", "-d,", "-f", columns, log], text=True).splitlines()
        table.write_text("".join(f"{i or 'id'},{line}\n" for i, line in enumerate(lines)))
        words = ["join", table, "--id", "id", "--role", role, "--match", "plain", "--fresh"]
        sides.append([*words, "--out", WORK / f"{name}.joined"])
    timed_pair(sides)


def run_both(*flags: object, ports: tuple[int, int] | None = None) -> list[Timing]:
    """Gives the label holder's timing and the partner's."""
    sides = []
    for name, own in (("guest", ["--label", "label"]), ("host", [])):
        shutil.rmtree(WORK / f"{name}.run", ignore_errors=True)
        words = ["train", WORK / f"{name}.joined", "--out", WORK / f"{name}.run"]
        sides.append([*words, *own, *DEEPFM, *flags])
    return list(timed_pair(sides, ports))


def train_both(*flags: object, ports: tuple[int, int] | None = None) -> Any:
    """Gives the label holder's result, of a run that ends with the two parties' steps."""
    return run_both(*flags, "--no-own-model", ports=ports)[0].result()


def measure_own_model() -> None:
    rounds = [(run_both("--no-own-model")[0], run_both()[0]) for _ in range(5)]
    seconds = median(held.seconds / bare.seconds for bare, held in rounds)
    show("  the label holder's time with its own model, over that without", f"{seconds:.2f} x")


async def carry_late(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    """Delays every byte by half of the round trip, and does not limit how many are on the way."""
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        while data := await source.read(1 << 20):
            loop.call_later(ROUND_TRIP_S / 2, target.write, data)
    loop.call_later(ROUND_TRIP_S, target.close)


@contextlib.contextmanager
def slow_link() -> Iterator[tuple[int, int]]:
    """Gives a port to listen on, and one that leads there late."""
    far_port = free_port()

    async def serve(near: asyncio.StreamReader, to_near: asyncio.StreamWriter) -> None:
        try:
            far, to_far = await asyncio.open_connection("127.0.0.1", far_port, limit=1 << 22)
        except OSError:
            to_near.close()
            return
        await asyncio.gather(carry_late(near, to_far), carry_late(far, to_near))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0, limit=1 << 22))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield far_port, server.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def main() -> None:
    log = click_log(ROWS)
    join(log)
    rounds = [
        [done["rows_per_second"] for done in (train(log, *DEEPFM).result(), train_both())]
        for _ in range(PAIRS)
    ]
    pooled = median(alone for alone, _ in rounds)
    share = median(split / alone for alone, split in rounds)
    show("deepfm 64,32 on the pooled table", f"{pooled:,.0f} rows/s")
    show("  kept by two parties on loopback", f"{share:.0%}", "60%", share >= 0.6)
    measure_own_model()
    with slow_link() as ports:
        none, eight = (
            train_both("--pipeline", depth, "--max-steps", 256, ports=ports)["rows_per_second"]
            for depth in (1, 8)
        )
    show("two parties at a round trip of 50 ms", f"{none:,.0f} rows/s")
    show("  with --pipeline 8", f"{eight / none:.1f} x", "5 x", eight >= 5 * none)


if __name__ == "__main__":
    main()
