"""The library: the time to score a row from C and from Python, and a table against its CSV."""

import shutil
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import polars
from common import BUILD, ONE_EPOCH, RUN, click_log, show, timed, train
from pyarrow import csv

import muster

ONE_ROW_CALLS = 2000
CALLS_PER_TURN = 100


def seconds_of(call: Callable[[], object], rounds: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return median(once() for _ in range(rounds))


def show_one_row(model: muster.Model, table: Any) -> None:
    """Each call gets a row of its own. The forms take turns, so a slow spell slows them all."""
    frames = {"pandas": table.to_pandas(), "polars": polars.DataFrame(table), "pyarrow": table}
    seconds: dict[str, list[float]] = {name: [] for name in ("dict", *frames)}
    for start in range(0, len(table), CALLS_PER_TURN):
        rows = table.slice(start, CALLS_PER_TURN).to_pylist()
        seconds["dict"] += (seconds_of(partial(model.score, row), 1) for row in rows)
        for name, frame in frames.items():
            ones = [frame[at : at + 1] for at in range(start, start + len(rows))]
            seconds[name] += (seconds_of(partial(model.predict, one), 1) for one in ones)
    for_dict = median(seconds["dict"])
    show("deepfm 64,32: one dict from Python", f"{for_dict * 1e6:.0f} µs")
    for name in frames:
        ratio = median(seconds[name]) / for_dict
        show(
            f"deepfm 64,32: a {name} frame of one row", f"{ratio:.1f} x a dict", "10 x", ratio <= 10
        )


def main() -> None:
    data, test = click_log(1_000_000), click_log(200_000, part=2)
    train(data, "--model", "deepfm", "--hidden", "64,32", *ONE_EPOCH)
    one, many = (timed(BUILD / "bench/score", RUN, test, rows).result() for rows in (1, 100))
    figure = f"{one['median_us']:.1f} µs, p99 {one['p99_us']:.1f}"
    show("deepfm 64,32: one row from C", figure, "20 µs", one["median_us"] < 20)
    show("deepfm 64,32: 100 rows in a call", f"{many['median_us'] / 100:.1f} µs a row")

    table = csv.read_csv(test)
    with muster.Model(RUN) as model:
        show_one_row(model, table.slice(0, ONE_ROW_CALLS))
        seconds = seconds_of(lambda: model.predict(table), 5)
        show("deepfm 64,32: Model.predict on a table", f"{len(table) / seconds:,.0f} rows/s")

    shutil.rmtree(RUN)
    table = csv.read_csv(data)
    options: dict[str, Any] = {"model": "fm", "epochs": 1, "holdout": 0, "fresh": True}
    from_table, from_file = (
        seconds_of(partial(muster.train, source, label="label", out=RUN, **options), 3)
        for source in (table, data)
    )
    show("fm: one epoch from a table", f"{from_table / from_file:.2f} x the time from CSV")


if __name__ == "__main__":
    main()
