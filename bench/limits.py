"""Processor time and peak memory at a usual size, and at ten times the rows, ids, columns, length
of history and items. Neither may grow much faster than the size."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import MUSTER, ONE_EPOCH, RUN, WORK, Timing, show, timed
from numpy.typing import NDArray

GROWTH = 10
MOST_GROWTH = 15  # Ten times the size also falls out of the processor's caches.
EVENTS = ("--user", "user", "--item", "item", "--time", "time")

Columns = dict[str, NDArray[np.generic]]
Timings = dict[str, Timing]


def table(name: str, make: Callable[[np.random.Generator], Columns]) -> Path:
    path = WORK / f"limits-{name}.csv"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        columns, draft = make(np.random.default_rng(1)), path.with_suffix(".tmp")
        rows = zip(*(map(str, cells.tolist()) for cells in columns.values()), strict=True)
        draft.write_text("\n".join(map(",".join, [columns, *rows])) + "\n")
        draft.rename(path)
    return path


def clicks(rows: int, columns: int, values: int) -> Path:
    """Half of the columns are ids, of so many values each, and half are numbers."""

    def make(draw: np.random.Generator) -> Columns:
        made: Columns = {"label": draw.integers(2, size=rows)}
        for at in range(columns // 2):
            made[f"c{at}_id"] = draw.permutation(rows) % values
            made[f"n{at}"] = draw.integers(1000, size=rows)
        return made

    return table(f"{rows}-{columns}-{values}", make)


def events(rows: int, users: int, items: int) -> Path:
    def make(draw: np.random.Generator) -> Columns:
        return {
            "label": draw.integers(2, size=rows),
            "user": draw.permutation(rows) % users,
            "item": draw.permutation(rows) % items,
            "time": 1_700_000_000 + np.arange(rows),
        }

    return table(f"events-{rows}-{users}-{items}", make)


def muster(*words: object) -> Timing:
    return timed(MUSTER, *words, "--threads", 1)


def train(data: Path, *flags: object) -> Timing:
    return muster("train", data, "--out", RUN, "--fresh", *flags)


def rank(data: Path, *flags: object) -> Timings:
    """With the default holdout, so that validation and the report are measured too."""
    return {
        "train": train(data, "--label", "label", "--epochs", 1, *flags),
        "predict": muster("predict", RUN, data, "--out", RUN / "scores.csv"),
        "eval": muster("eval", RUN, data),
    }


def rank_and_grow_trees(data: Path) -> Timings:
    found = rank(data)
    return found | {"trees": train(data, "--label", "label", "--model", "trees", "--trees", 10)}


def by_rows(times: int) -> Timings:
    return rank_and_grow_trees(clicks(100_000 * times, 10, 1000))


def by_ids(times: int) -> Timings:
    return rank_and_grow_trees(clicks(200_000, 10, 20_000 * times))


def by_columns(times: int) -> Timings:
    return rank_and_grow_trees(clicks(10_000, 40 * times, 100))


def by_history(times: int) -> Timings:
    """As many users, with ten times the events each."""
    data = events(20_000 * times, 200, 2000)
    found = rank(data, *EVENTS)
    found["two towers"] = train(data, *EVENTS, *ONE_EPOCH)
    return found | {"two towers with no times": train(data, *EVENTS[:4], *ONE_EPOCH)}


def by_items(times: int) -> Timings:
    data = events(200_000, 10_000, 20_000 * times)
    asked = table("users", lambda _: {"user": np.arange(1000)})
    return {
        "train": train(data, *EVENTS, "--epochs", 1),
        "recommend": muster("recommend", RUN, asked, "--out", RUN / "lists.csv"),
    }


SIZES = {
    "rows": by_rows,
    "ids": by_ids,
    "columns": by_columns,
    "history": by_history,
    "items": by_items,
}


def main() -> None:
    for size in sys.argv[1:] or SIZES:
        usual, large = SIZES[size](1), SIZES[size](GROWTH)
        for what, before in usual.items():
            after = large[what]
            time, memory = after.cpu_seconds / before.cpu_seconds, after.peak_mb / before.peak_mb
            title = f"{size}, {what}: {after.cpu_seconds:.1f} s and {after.peak_mb:.0f} MB"
            figure = f"{time:.1f} and {memory:.1f} times"
            show(title, figure, f"at most {MOST_GROWTH}", max(time, memory) <= MOST_GROWTH)


if __name__ == "__main__":
    main()
