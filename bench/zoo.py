"""dcn and din beside their twins in PyTorch, one epoch each on the same threads; din's AUC
beside deepfm's; and the default recipe's time beside recipe 1's.

Usage: zoo.py [DATA]. din is measured only if DATA has toys/events.csv.zst, with the columns user,
item and time, and flights only if it has flights/train.csv.zst. ROUNDS sets how many seeds each
median rate and mean AUC is of.
"""

import csv
import json
import os
import random
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

import numpy as np
import pyarrow.csv
from common import ONE_EPOCH, ROOT, WORK, auc_on, click_log, show, timed, train
from peer_data import DataSet, model_metadata

ROUNDS = int(os.environ.get("ROUNDS", 3))
THREADS = len(os.sched_getaffinity(0))
SCORES = WORK / "peer.scores"
MOST_EVENTS = 50
AUC_MARGIN = 0.002
BARE_LOG = ("--user", "user", "--item", "item", "--time", "time", "--ignore", "past")


def toys(events: Path) -> DataSet:
    """Each event beside one item that its user never had. Each user's last event is for testing.
    The column `past` lists the user's earlier items, and PyTorch gets them as `history`."""
    logs: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for event in pyarrow.csv.read_csv(events).to_pylist():
        logs[event["user"]].append((event["time"], event["item"]))
    items = sorted({item for log in logs.values() for _, item in log})
    ids = {name: number for number, name in enumerate([*logs, *items], 1)}
    parts: dict[str, list[tuple[int, str, str, int, list[str]]]] = {"train": [], "test": []}
    draw = random.Random(1)
    for user, log in logs.items():
        log.sort()
        had = [item for _, item in log]
        for at, (time, item) in enumerate(log):
            other = item
            while other in had:
                other = draw.choice(items)
            past = had[max(0, at - MOST_EVENTS) : at]
            rows = parts["test" if at == len(log) - 1 else "train"]
            rows += [(1, user, item, time, past), (0, user, other, time, past)]
    WORK.mkdir(parents=True, exist_ok=True)
    for part, rows in parts.items():
        with (WORK / f"toys-{part}.csv").open("w", newline="") as file:
            csv.writer(file).writerow(["label", "user", "item", "time", "past"])
            csv.writer(file).writerows((*row[:4], "|".join(row[4])) for row in rows)
        history = np.zeros((len(rows), MOST_EVENTS), np.int32)
        for padded, row in zip(history, rows, strict=True):
            padded[: len(row[4])] = [ids[item] for item in reversed(row[4])]
        np.savez(
            WORK / f"toys-{part}",
            labels=np.array([row[0] for row in rows], bool),
            ids=np.array([[ids[row[1]], ids[row[2]]] for row in rows], np.int32),
            history=history,
        )
    return DataSet("toys", WORK / "toys-train.csv", WORK / "toys-test.csv")


def compare_speed(model: str, data: DataSet, *flags: str) -> None:
    """Recipe 1 has bins and no averaging, as the twin does. Both rates are of the steps alone. On
    one core each process is charged only its CPU time, so other load counts little."""
    files = [data.file(part, "npz") for part in ("train", "test")]
    ours, theirs, our_aucs, their_aucs = [], [], [], []
    for seed in range(1, ROUNDS + 1):  # In turn, so that both meet the same state of the machine.
        done = train(
            data.train, "--model", model, "--recipe", 1, "--seed", seed, *ONE_EPOCH, *flags
        )
        gain = done.seconds / done.cpu_seconds if THREADS == 1 else 1
        ours.append(gain * done.result()["rows_per_second"])
        settings = json.dumps({**model_metadata("settings"), "threads": THREADS})
        words = [ROOT / "build-torch/bin/python", ROOT / "bench/peer_zoo.py"]
        peer = timed(*words, *files, SCORES, settings).result()
        theirs.append(peer["rows"] / peer["cpu_seconds" if THREADS == 1 else "seconds"])
        our_aucs.append(auc_on(data.test))
        their_aucs.append(data.auc(SCORES))
    what, ratio = f"{model} on {data.name}", median(ours) / median(theirs)
    show(f"{what}: rows/s, Muster and PyTorch", f"{median(ours):,.0f} and {median(theirs):,.0f}")
    show(f"{what}: Muster / PyTorch", f"{ratio:.2f}", "4", ratio >= 4)
    auc, peer_auc = mean(our_aucs), mean(their_aucs)
    is_equal = auc >= peer_auc - AUC_MARGIN
    show(f"{what}: AUC, Muster and PyTorch", f"{auc:.4f} and {peer_auc:.4f}", "equal", is_equal)


def compare_auc(data: DataSet) -> None:
    train(data.train, "--model", "deepfm", "--multi", "past", "--ignore", "time")
    deepfm = auc_on(data.test)
    train(data.train, *BARE_LOG)
    din = auc_on(data.test)
    what = "toys: AUC, din from the bare log and deepfm with --multi"
    show(what, f"{din:.4f} and {deepfm:.4f}", "0.01 more", din >= deepfm + 0.01)


def compare_recipes(name: str, data: Path) -> None:
    """Whole processes of two epochs each, with their validations and checkpoints."""
    ratio = median(
        train(data, "--epochs", 2).seconds / train(data, "--epochs", 2, "--recipe", 1).seconds
        for _ in range(ROUNDS)
    )
    show(f"{name}: the default deepfm's time / recipe 1's", f"{ratio:.2f}", "1.5", ratio <= 1.5)


def main() -> None:
    compare_recipes("clicks", click_log(1_000_000))
    if len(sys.argv) > 1 and (flights := Path(sys.argv[1], "flights/train.csv.zst")).exists():
        compare_recipes("flights", flights)
    compare_speed("dcn", DataSet("clicks", click_log(1_000_000), click_log(200_000, 2)))
    events = Path(sys.argv[1]) / "toys/events.csv.zst" if len(sys.argv) > 1 else None
    if events is None or not events.exists():
        print("din: left out, since there is no DATA/toys/events.csv.zst", file=sys.stderr)
        return
    data = toys(events)
    compare_speed("din", data, "--sequence", "past=item", "--ignore", "time")
    compare_auc(data)


if __name__ == "__main__":
    main()
