"""deepfm 400,400,400 on one GPU, beside PyTorch with its table in host memory and on the GPU.

Usage: gpu.py PYTHON [DEVICE], where PYTHON has PyTorch for DEVICE (cuda).
"""

import json
import os
import sys
from statistics import median

from common import ROOT, WORK, auc_on, click_log, show, timed, train
from peer_data import DataSet, model_metadata

ROUNDS = int(os.environ.get("ROUNDS", 5))
ROWS = int(os.environ.get("ROWS", 1_000_000))
EPOCHS = 10  # An epoch is only 62 steps, and each side's first pays for starting CUDA.
FLAGS = ("--hidden", "400,400,400", "--batch", 16_384, "--slice", 2048, "--holdout", 0)
SCORES = WORK / "peer.scores"


def muster(data: DataSet) -> tuple[float, float]:
    done = train(data.train, *FLAGS, "--epochs", EPOCHS, "--gpu-workers", 1)
    return done.result()["rows_per_second"], auc_on(data.test)


def torch(data: DataSet, python: str, table: str, passes: str) -> tuple[float, float]:
    """Takes the settings of the Muster run before it."""
    own = {"threads": len(os.sched_getaffinity(0)), "epochs": EPOCHS}
    settings = json.dumps({**model_metadata("settings"), **own, "table": table, "passes": passes})
    files = [data.file(part, "npz") for part in ("train", "test")]
    done = timed(python, ROOT / "bench/peer_torch.py", *files, SCORES, settings)
    return done.result()["rows_per_second"], data.auc(SCORES)


def main() -> None:
    python, device = [*sys.argv[1:], "cuda"][:2]
    data = DataSet(f"clicks-{ROWS}", click_log(ROWS), click_log(ROWS // 5, part=2))
    data.labels("test")  # Converts it, which uses the run directory.
    rounds = [
        [muster(data), *(torch(data, python, table, device) for table in ("cpu", device))]
        for _ in range(ROUNDS)
    ]
    names = ["Muster", "PyTorch, table in host memory", "PyTorch, all on the GPU"]
    for name, runs in zip(names, zip(*rounds, strict=True), strict=True):
        show(name, f"{median(rate for rate, _ in runs):,.0f} rows/s, AUC {runs[0][1]:.4f}")
    over_host, over_gpu = (median(runs[0][0] / runs[peer][0] for runs in rounds) for peer in (1, 2))
    show(f"Muster / {names[1]}", f"{over_host:.2f} x", "3 x", over_host >= 3)
    show(f"Muster / {names[2]}", f"{over_gpu:.2f} x")


if __name__ == "__main__":
    main()
