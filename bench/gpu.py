"""deepfm on one GPU with --gpu-table device in bf16, beside a tuned PyTorch and the host's table.

Each rate leaves out the first epoch, which pays for starting CUDA, and each AUC is after that one.
Usage: gpu.py PYTHON, where PYTHON has PyTorch for CUDA.
"""

import json
import os
import sys
from itertools import product
from statistics import median
from typing import NamedTuple

from common import ROOT, WORK, auc_on, click_log, show, timed, train
from peer_data import DataSet, model_metadata

ROUNDS = int(os.environ.get("ROUNDS", 3))
ROWS = int(os.environ.get("ROWS", 1_000_000))
EPOCHS = int(os.environ.get("EPOCHS", 40))  # That are timed. One takes some tens of milliseconds.
BATCHES = [int(size) for size in os.environ.get("BATCHES", "1024,16384").split(",")]
DEVICE = os.environ.get("DEVICE", "cuda")  # Of the peer.
SCORES = WORK / "peer.scores"
TARGET = 1.5
AUC_MARGIN = 0.002


class Run(NamedTuple):
    rate: float
    auc: float


def muster(data: DataSet, epochs: int, *flags: object) -> Run:
    """The time is the difference between two runs, and so has all that happens between steps."""
    flags = (*flags, "--gpu", "--holdout", 0)
    longer = train(data.train, *flags, "--epochs", 1 + epochs).result()
    first = train(data.train, *flags, "--epochs", 1).result()
    seconds = longer["train_seconds"] - first["train_seconds"]
    return Run(epochs * first["rows"] / seconds, auc_on(data.test))


def torch(data: DataSet, python: str) -> Run:
    """Takes the settings of the Muster run before it."""
    settings = json.dumps({**model_metadata("settings"), "timed-epochs": max(1, EPOCHS // 4)})
    files = [data.file(part, "npz") for part in ("train", "test")]
    done = timed(python, ROOT / "bench/peer_torch_gpu.py", *files, SCORES, settings, DEVICE)
    return Run(done.result()["rows_per_second"], data.auc(SCORES))


def show_runs(name: str, runs: list[Run]) -> None:
    show(name, f"{median(run.rate for run in runs):,.0f} rows/s, AUC {runs[0].auc:.4f}")


def main() -> None:
    data = DataSet(f"clicks-{ROWS}", click_log(ROWS), click_log(ROWS // 5, part=2))
    data.labels("test")  # Converts it, which uses the run directory.
    for hidden, batch in product(("64,32", "400,400,400"), BATCHES):
        name, flags = f"deepfm {hidden}, batch {batch:,}", ("--hidden", hidden, "--batch", batch)
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(
                muster(data, EPOCHS, *flags, "--gpu-table", "device", "--precision", "bf16")
            )
            theirs.append(torch(data, sys.argv[1]))
        on_host = muster(data, max(1, EPOCHS // 10), *flags, "--slice", max(256, batch // 8))
        show_runs(f"{name}: --gpu-table device", ours)
        show_runs(f"{name}: --gpu-table host", [on_host])
        show_runs(f"{name}: PyTorch", theirs)
        ratio = median(own.rate / peer.rate for own, peer in zip(ours, theirs, strict=True))
        is_met = ratio >= TARGET and ours[0].auc >= theirs[0].auc - AUC_MARGIN
        show(f"{name}: device / PyTorch", f"{ratio:.2f} x", f"{TARGET} x at its AUC", is_met)


if __name__ == "__main__":
    main()
