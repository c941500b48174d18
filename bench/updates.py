"""How soon a file that lands for `train --follow` shows in served scores, with 10 million ids or 10
million events in the model; and how well `--init-from` copes with a number that has shifted.

Usage: updates.py [served|histories|shifted]
"""

import http.client
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from common import MUSTER, ONE_EPOCH, RUN, WORK, click_log, free_port, show, timed, train
from make_clicks import COUNTS

INBOX = WORK / "inbox"
IDS, ROWS, FILES = 10_000_000, 100_000, 24
EVENTS, USERS, ITEMS = 10_000_000, 500_000, 50_000
TARGET = 2


def many_ids() -> Path:
    """A click log in which every cell of a category is an id of its own, and then ordinary rows."""
    path = WORK / f"many-ids-{IDS}.csv"
    if not path.exists():
        header, *rows = click_log(ROWS).read_text().splitlines()
        categories = header.count(",") - COUNTS
        with path.open("w") as out:
            print(header, file=out)
            for number in range(IDS // categories):
                numbers = rows[number % ROWS].rsplit(",", categories)[0]
                print(numbers + f",v{number:x}" * categories, file=out)
            print(*rows, sep="\n", file=out)
    return path


@contextmanager
def running(*words: object) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        [str(word) for word in (MUSTER, *words)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(process: subprocess.Popen[bytes], condition: Callable[[], object]) -> None:
    while not condition():
        if process.poll() is not None:
            raise RuntimeError(f"{process.args!r} has ended")
        time.sleep(0.005)


def file_events() -> list[Any]:
    metrics = RUN / "metrics.jsonl"
    lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    return [json.loads(line)["fields"] for line in lines if '"name":"file"' in line]


def served_model(port: int, body: str) -> str | None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("POST", "/v1/score", body)
        return str(json.load(connection.getresponse())["model"])
    except ConnectionRefusedError:
        return None
    finally:
        connection.close()


def resident_mb(process: subprocess.Popen[bytes]) -> float:
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def written_mb(process: subprocess.Popen[bytes]) -> float:
    return int(Path(f"/proc/{process.pid}/io").read_text().split()[3]) / 1e6


@dataclass
class Updates:
    """Each list has an item for each file after the first."""

    delays: list[float] = field(default_factory=list)
    server_mb: list[float] = field(default_factory=list)
    written_mb: list[float] = field(default_factory=list)
    events: list[Any] = field(default_factory=list)

    def step_seconds(self) -> float:
        return float(statistics.median(event["train_seconds"] for event in self.events))

    def show_delays(self) -> None:
        delays = f"{statistics.median(self.delays):.3f}, {max(self.delays):.3f} s"
        show("  from its landing to a served score: median, longest", delays)


def follow_and_serve(first: Path, files: list[Path], *flags: object) -> Updates:
    for directory in (INBOX, RUN):
        shutil.rmtree(directory, ignore_errors=True)
    INBOX.mkdir()
    os.link(first, INBOX / "000.csv")
    with first.open() as rows:
        body = json.dumps({"rows": [dict.fromkeys(rows.readline().strip().split(","))]})
    port, found = free_port(), Updates()
    with running("train", INBOX, "--follow", "--label", "label", "--out", RUN, *flags) as trainer:
        wait_for(trainer, file_events)
        with running("serve", RUN, "--http", f"127.0.0.1:{port}", "--threads", 1) as server:
            wait_for(server, lambda: served_model(port, body))
            for number, path in enumerate(files, 1):
                written = written_mb(trainer)
                before, start = served_model(port, body), time.perf_counter()
                os.link(path, INBOX / f"{number:03}.csv")
                wait_for(trainer, lambda: served_model(port, body) != before)  # noqa: B023
                found.delays.append(time.perf_counter() - start)
                wait_for(trainer, lambda: len(file_events()) > number)  # noqa: B023
                time.sleep(0.2)  # Files arrive at a run that is idle.
                found.server_mb.append(resident_mb(server))
                found.written_mb.append(written_mb(trainer) - written)
    found.events = file_events()[1:]
    return found


def measure_served() -> None:
    files = [click_log(ROWS, part) for part in range(2, 2 + FILES)]
    found = follow_and_serve(many_ids(), files)
    training, delay, memory = found.step_seconds(), statistics.median(found.delays), found.server_mb
    alone = statistics.median(train(path, *ONE_EPOCH, "--average", 0).seconds for path in files[:5])
    show(f"a file of {ROWS:,} rows: `muster train` on it alone", f"{alone:.3f} s")
    show(f"  its steps, among {found.events[0]['ids']:,} ids", f"{training:.3f} s")
    found.show_delays()
    for what, seconds in (("`muster train`", alone), ("the steps", training)):
        ratio = delay / seconds
        show(f"  that median over {what}", f"{ratio:.2f} x", f"{TARGET} x", ratio <= TARGET)
    show(
        "  the server's memory: first, least, most",
        f"{memory[0]:.0f}, {min(memory):.0f}, {max(memory):.0f} MB",
    )


def event_log(rows: int, day: int) -> Path:
    """Users and items are drawn evenly, and nine rows in ten are events."""
    path = WORK / f"events-{day}-{rows}.csv"
    if not path.exists():
        draw = np.random.default_rng(day)
        users, items = draw.integers(0, USERS, rows), draw.integers(0, ITEMS, rows)
        times = 1_700_000_000 + 86400 * day + draw.integers(0, 86400, rows)
        cells = zip(users.tolist(), items.tolist(), times.tolist(), strict=True)
        with path.open("w") as out:
            print("label,user,item,when", file=out)
            out.writelines(
                f"{int(at % 10 > 0)},u{user},i{item},{when}\n"
                for at, (user, item, when) in enumerate(cells)
            )
    return path


def measure_histories() -> None:
    files = [event_log(ROWS, day) for day in range(1, 1 + FILES)]
    flags = ["--user", "user", "--item", "item", "--time", "when", "--model", "fm"]
    found = follow_and_serve(event_log(EVENTS * 10 // 9, 0), files, *flags)
    training = found.step_seconds()
    show(f"a file of {ROWS:,} rows, after {EVENTS:,} events: its steps", f"{training:.3f} s")
    found.show_delays()
    show("  that median over the steps", f"{statistics.median(found.delays) / training:.2f} x")
    written = (
        f"{statistics.median(found.written_mb):.0f}, {statistics.mean(found.written_mb):.0f} MB"
    )
    show("  all that the trainer writes for it: median, mean", written)


def priced_day(name: str, rows: int, seed: int, unit: float = 1, level: float = 1) -> Path:
    """The label depends on the price. `unit` changes only how that is written."""
    draw = np.random.default_rng(seed)
    prices = draw.lognormal(3, 0.4, rows) * level
    users, cities = draw.integers(0, 2000, rows), draw.integers(0, 8, rows)
    tastes = np.random.default_rng(0).normal(0, 0.3, 2000)
    logits = -2.3 * np.sin(np.log(prices) - 3) + tastes[users] + 0.05 * cities - 1
    labels = draw.random(rows) < 1 / (1 + np.exp(-logits))
    cells = zip(labels, prices * unit, users, cities, strict=True)
    lines = (f"{int(label)},{price:.2f},u{user},c{city}\n" for label, price, user, city in cells)
    path = WORK / f"priced-{name}.csv"
    path.write_text("label,price,user,city\n" + "".join(lines))
    return path


def measure_shifted() -> None:
    parent, child, new = (WORK / f"priced-{name}" for name in ("parent", "child", "new"))
    timed(
        MUSTER,
        "train",
        priced_day("before", 40_000, 1),
        "--label",
        "label",
        "--out",
        parent,
        "--fresh",
    )
    for what, shift in (("prices x 4.5", {"unit": 4.5}), ("dearer goods", {"level": 2.0})):
        later = priced_day("later", 20_000, 3, **shift)
        for rows in (20_000, 2_000):
            day = priced_day("day", rows, 2, **shift)
            timed(MUSTER, "train", day, "--init-from", parent, "--out", child, "--fresh")
            timed(MUSTER, "train", day, "--label", "label", "--out", new, "--fresh")
            aucs = (
                timed(MUSTER, "eval", run, later, "--json").result()["auc"]
                for run in (parent, child, new)
            )
            show(
                f"{what}, {rows:,} rows: AUC of parent, update, new model",
                ", ".join(f"{auc:.3f}" for auc in aucs),
            )


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    parts = {"served": measure_served, "histories": measure_histories, "shifted": measure_shifted}
    for part in sys.argv[1:] or parts:
        parts[part]()
