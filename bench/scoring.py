"""The library: the time to score a row from C and from Python, and a table against its CSV."""

import shutil
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from common import BUILD, ONE_EPOCH, RUN, click_log, show, timed, train
from pyarrow import csv

import muster


def seconds_of(call: Callable[[], object], rounds: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return median(once() for _ in range(rounds))


def main() -> None:
    data, test = click_log(1_000_000), click_log(200_000, part=2)
    train(data, "--model", "deepfm", "--hidden", "64,32", *ONE_EPOCH)
    one, many = (timed(BUILD / "bench/score", RUN, test, rows).result() for rows in (1, 100))
    figure = f"{one['median_us']:.1f} µs, p99 {one['p99_us']:.1f}"
    show("deepfm 64,32: one row from C", figure, "20 µs", one["median_us"] < 20)
    show("deepfm 64,32: 100 rows in a call", f"{many['median_us'] / 100:.1f} µs a row")

    table = csv.read_csv(test)
    with muster.Model(RUN) as model:
        rows = iter(table.slice(0, 10_000).to_pylist())
        seconds = seconds_of(lambda: model.score(next(rows)), 10_000)
        show("deepfm 64,32: one dict from Python", f"{seconds * 1e6:.0f} µs")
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
