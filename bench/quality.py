"""Quality with no flags but those that say what the columns mean, beside boosted trees.

Usage: quality.py [DATA], where DATA holds the data sets that docs/quality.md names. Without it,
only the tables that this fetches or makes are measured. ONLY picks parts, such as ONLY=adult,tail.
Each figure is a mean of SEEDS (3) runs. The trees' results are kept beside the tables.
"""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import quality_data as tables
from common import MUSTER, ROOT, RUN, click_log, show, timed, train
from quality_data import PLACE, Table

import retrieval

SEEDS = range(1, 1 + int(os.environ.get("SEEDS", 3)))
LOGLOSS_MARGIN = 0.001


def fit(table: Table, seed: int, *flags: object) -> Any:
    """Trains into RUN, and gives what `eval` finds on the test rows."""
    timed(
        MUSTER, "train", table.train, "--out", RUN, "--fresh", *table.flags, "--seed", seed, *flags
    )
    return timed(MUSTER, "eval", RUN, table.test, "--json").result()


def mean_of(table: Table, measure: str) -> float:
    return mean(float(fit(table, seed)[measure]) for seed in SEEDS)


def trees(table: Table) -> dict[str, dict[str, float]]:
    kept = PLACE / f"{table.name}.trees.json"
    if not kept.exists():
        peer = [ROOT / "build-trees/bin/python", ROOT / "bench/peer_trees.py"]
        PLACE.mkdir(parents=True, exist_ok=True)
        kept.write_text(timed(*peer, table.train, table.test, *table.flags).output)
    return dict(json.loads(kept.read_text()))


def against_trees(table: Table, least_auc: float | None = None) -> None:
    runs = [fit(table, seed) for seed in SEEDS]
    auc, logloss = (mean(run[measure] for run in runs) for measure in ("auc", "logloss"))
    peers = trees(table)
    for name, found in peers.items():
        show(f"{table.name}: {name}, AUC / logloss", f"{found['auc']:.4f} / {found['logloss']:.4f}")
    show(f"{table.name}: AUC", f"{auc:.4f}", f"{least_auc or ''}", auc >= (least_auc or 0))
    most = min(found["logloss"] for found in peers.values()) + LOGLOSS_MARGIN
    show(f"{table.name}: logloss", f"{logloss:.4f}", f"{most:.4f}", logloss <= most)


def tail() -> None:
    table = tables.long_tail()
    against_trees(table)
    _, *rows = tables.read(table.test)
    top = sorted(range(len(rows)), key=lambda at: -float(rows[at][1]))[: len(rows) // 100]
    shares = []
    for seed in SEEDS:
        fit(table, seed)
        scores = timed(MUSTER, "predict", RUN, table.test).output.split()[1:]
        shares.append(sum(float(scores[at]) for at in top) / sum(float(rows[at][4]) for at in top))
    show(
        "long-tail: the top 1%, over its true rate",
        f"{mean(shares):.3f}",
        "0.9",
        mean(shares) >= 0.9,
    )


def padding() -> None:
    cost = mean_of(tables.padded(16), "auc") - mean_of(tables.padded(17), "auc")
    show("ml-100k: AUC lost from 16 to 17 columns", f"{cost:.4f}", "0.003", cost <= 0.003)


def ratings() -> None:
    for what, has_side_tables, most in ("user and item", False, 0.934), ("side tables", True, 0.91):
        rmse = mean_of(tables.ratings(has_side_tables), "rmse")
        show(f"ml-100k ratings, {what}: RMSE", f"{rmse:.4f}", f"{most}", rmse <= most)


def census() -> None:
    runs = [fit(tables.census(), seed)["heads"] for seed in SEEDS]
    for head, least in ("income", 0.952), ("never_married", 0.994):
        auc = mean(run[head]["auc"] for run in runs)
        show(f"census, two heads: AUC of {head}", f"{auc:.4f}", f"{least}", auc >= least)


def clicks() -> None:
    table = Table("clicks", click_log(1_000_000), click_log(200_000, part=2))
    runs = [fit(table, seed) for seed in SEEDS]
    low, high = (pick(run["calibration"] for run in runs) for pick in (min, max))
    show("clicks: AUC", f"{mean(run['auc'] for run in runs):.4f}")
    show(
        "clicks: mean prediction / mean label, by seed",
        f"{low:.3f} to {high:.3f}",
        "0.98 to 1.02",
        low >= 0.98 and high <= 1.02,
    )


def cost() -> None:
    log = click_log(1_000_000)
    ratio = median(train(log).seconds / train(log, "--recipe", 1).seconds for _ in range(3))
    show("clicks: time over that of --recipe 1", f"{ratio:.2f} x", "1.5 x", ratio <= 1.5)


def histories(data: Path) -> None:
    din, lists = (mean_of(tables.toys(data, has_lists), "auc") for has_lists in (False, True))
    show(
        "toys: AUC of din, and of deepfm with --multi",
        f"{din:.4f}, {lists:.4f}",
        "0.01 more",
        din >= lists + 0.01,
    )


def tuning(data: Path) -> None:
    table = tables.flights_sample(data)
    against_trees(table)
    default, tuned = fit(table, 1)["auc"], fit(table, 1, "--tune", 20)["auc"]
    show(
        "flights-200k: AUC that --tune 20 gains, one seed",
        f"{tuned - default:.4f}",
        "0.005",
        tuned >= default + 0.005,
    )


def main() -> None:
    parts: dict[str, Callable[[], None]] = {
        "ml-random": lambda: against_trees(tables.movielens(by_time=False), 0.795),
        "ml-time": lambda: against_trees(tables.movielens(by_time=True), 0.705),
        **{part.__name__: part for part in (tail, padding, ratings, census, clicks, cost)},
    }
    if len(sys.argv) > 1:
        data = Path(sys.argv[1])
        adult = Table("adult", data / "adult/train.csv", data / "adult/test.csv")
        flights = Table("flights", data / "flights/train.csv.zst", data / "flights/test.csv.zst")
        parts |= {
            "adult": partial(against_trees, adult, 0.9295),
            "credit": lambda: against_trees(tables.credit(data), 0.787),
            "flights": partial(against_trees, flights, 0.740),
            "histories": partial(histories, data),
            "tuning": partial(tuning, data),
        }
    parts |= retrieval.list_parts(Path(sys.argv[1]) if len(sys.argv) > 1 else None)
    for name in os.environ["ONLY"].split(",") if "ONLY" in os.environ else parts:
        parts[name]()


if __name__ == "__main__":
    main()
