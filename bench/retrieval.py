"""The quality, time and memory of two-tower with no flags, beside tuned ALS and PyTorch.

These are parts of quality.py. The peers run once, and their results are kept beside the logs.
THREADS sets the threads of Muster and PyTorch, which otherwise take all processors.
"""

import csv
import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import event_logs
import numpy as np
from common import MUSTER, ROOT, RUN, Timing, show, timed
from quality_data import PLACE, Rows, Table, made, movielens_files, read, write
from top_items import figures

SEEDS = range(1, 1 + int(os.environ.get("SEEDS", 3)))
THREADS = int(os.environ.get("THREADS", len(os.sched_getaffinity(0))))
NO_TIMES = ("--user", "user", "--item", "item")
WITH_TIMES = (*NO_TIMES, "--time", "time")
SYNTHETIC_USERS, SYNTHETIC_ITEMS = 6000, 3700
SASREC_EPOCHS = 20
COPIES = 10


def leave_one_out(name: str, events: Callable[[], Rows], has_times: bool) -> Table:
    """The test has each user's last event. Where times are equal or unused, it has a random one."""

    def split() -> tuple[Rows, list[bool]]:
        rows = events()
        rows = [rows[at] for at in np.random.default_rng(0).permutation(len(rows))]
        rows = sorted(rows, key=lambda row: int(row[2])) if has_times else [r[:2] for r in rows]
        lasts = set({row[0]: at for at, row in enumerate(rows)}.values())
        header = ["user", "item", "time"][: 2 + has_times]
        return [header, *rows], [at in lasts for at in range(len(rows))]

    return made(f"retrieval-{name}", split, *(WITH_TIMES if has_times else NO_TIMES))


def movielens_events() -> Rows:
    return [
        [user, item, time] for user, item, _, time in read(movielens_files() / "ratings.csv")[1:]
    ]


def synthetic_events(make: str) -> Rows:
    logs = event_logs.MAKES[make](np.random.default_rng(1), SYNTHETIC_USERS, SYNTHETIC_ITEMS)
    return [[str(user), str(item)] for user, items in enumerate(logs) for item in items]


def toys(data: Path) -> Table:
    return leave_one_out("toys", lambda: read(data / "toys/events.csv.zst")[1:], has_times=True)


def judge(top: dict[str, list[str]], table: Table) -> tuple[float, float]:
    return figures(top, [(row[0], row[1]) for row in read(table.test)[1:]])


def pair(found: tuple[float, float]) -> str:
    return f"{found[0]:.4f} / {found[1]:.4f}"


def fit(log: Path, *flags: object) -> Timing:
    return timed(
        MUSTER, "train", log, "--out", RUN, "--fresh", "--json", "--threads", THREADS, *flags
    )


def ours(table: Table) -> tuple[float, float]:
    """HR@10 and NDCG@10 of what `muster recommend` writes, as for the peers."""
    runs = []
    for seed in SEEDS:
        fit(table.train, *table.flags, "--seed", seed)
        top = defaultdict(list)
        for row in csv.DictReader(timed(MUSTER, "recommend", RUN).output.splitlines()):
            top[row["user"]].append(row["item"])
        runs.append(judge(top, table))
    return mean(run[0] for run in runs), mean(run[1] for run in runs)


def peer(name: str, table: Table, *words: object) -> Any:
    """A peer's figures, and the time that it took to train."""
    kept = table.train.with_name(f"{name}.json")
    if not kept.exists():
        done = timed(*words)
        found = done.result()
        found["figures"] = judge(found.pop("top"), table)
        spared = found.pop("recommending", {})
        found["seconds"] = done.seconds - spared.get("seconds", 0)
        found["cpu_seconds"] = done.cpu_seconds - spared.get("cpu_seconds", 0)
        kept.write_text(json.dumps(found))
    return json.loads(kept.read_text())


def by_time(what: str, table: Table, least: float) -> None:
    found = ours(table)
    show(f"{what}: HR@10 / NDCG@10", pair(found), f"HR@10 {least}", found[0] >= least)


def against_als(name: str, events: Callable[[], Rows]) -> None:
    table = leave_one_out(name, events, has_times=False)
    als = peer("als", table, sys.executable, ROOT / "bench/peer_als.py", table.train)
    tuned = ", ".join(f"{value:g}" for value in als["settings"].values())
    show(f"{name}: ALS ({tuned}), best of {als['fits']}", pair(als["figures"]))
    found, least = ours(table), als["figures"][1]
    show(f"{name}: HR@10 / NDCG@10", pair(found), f"NDCG@10 {least:.4f}", found[1] >= least)


def in_pytorch(kind: str, table: Table, settings: dict[str, Any]) -> Any:
    program = [ROOT / "build-torch/bin/python", ROOT / "bench/peer_retrieval.py", kind, table.train]
    name = f"{kind}-{settings['epochs']}-{THREADS}"
    found = peer(name, table, *program, json.dumps({**settings, "threads": THREADS}))
    show(f"toys: {kind} in PyTorch, {settings['epochs']} epochs", pair(found["figures"]))
    show(
        "  its seconds, and processor seconds",
        f"{found['seconds']:.1f}, {found['cpu_seconds']:.1f}",
    )
    return found


def twin(data: Path) -> None:
    table = toys(data)
    own = fit(table.train, *table.flags)
    settings = timed(MUSTER, "inspect", RUN, "--json").result()["settings"]
    theirs = in_pytorch("twin", table, {**settings, "epochs": own.result()["epochs"]})
    show("toys: our seconds, and processor seconds", f"{own.seconds:.1f}, {own.cpu_seconds:.1f}")
    ratio = theirs["seconds"] / own.seconds
    show("toys: whole process, against the twin", f"{ratio:.2f} x", "4 x", ratio >= 4)


def sasrec(data: Path) -> None:
    in_pytorch("sasrec", toys(data), {"epochs": SASREC_EPOCHS})


def memory(data: Path) -> None:
    """Each copy of Toys has its own users and items, so their product grows a hundredfold."""
    table = toys(data)
    header, *rows = read(table.train)
    copies = (
        [f"{c}.{user}", f"{c}.{item}", time] for c in range(COPIES) for user, item, time in rows
    )
    larger = write(PLACE / "retrieval-toys/larger.csv", [header, *copies])
    one, ten = (fit(log, *table.flags, "--epochs", 1).peak_mb for log in (table.train, larger))
    show(
        "toys: peak MB, and at ten times the size",
        f"{one:.0f}, {ten:.0f}",
        "10 x",
        ten <= COPIES * one,
    )


def list_parts(data: Path | None) -> dict[str, Callable[[], None]]:
    parts: dict[str, Callable[[], None]] = {
        "ml-next": lambda: by_time(
            "ml-100k by time", leave_one_out("ml-time", movielens_events, has_times=True), 0.23
        ),
        "ml-any": partial(against_als, "ml-100k", movielens_events),
        **{
            make: partial(against_als, make, partial(synthetic_events, make))
            for make in event_logs.MAKES
        },
    }
    if data is not None:
        parts["toys"] = lambda: by_time("toys", toys(data), 0.115)
        parts |= {part.__name__: partial(part, data) for part in (twin, sasrec, memory)}
    return parts
