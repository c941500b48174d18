"""One machine: the click log beside Vowpal Wabbit, a log larger than memory, and real data.

Usage: single.py [DATA], where DATA holds the real data sets that docs/performance.md names.
"""

import sys
from pathlib import Path
from statistics import median

import numpy as np
from common import ONE_EPOCH, WORK, Timing, auc_on, click_log, show, timed, train

ROWS = 1_000_000
ROUNDS = 9
AUC_TARGETS = {"lr": 0.76, "fm": 0.817, "deepfm": 0.818}
WABBIT = (sys.executable, "-m", "vowpalwabbit", "--quiet", "--loss_function", "logistic")
WABBIT_MODEL = WORK / "wabbit.model"


def as_wabbit_text(log: Path) -> Path:
    """The same rows in Vowpal Wabbit's format, with counts in doubling bins. This is not timed."""
    path = log.with_suffix(".vw")
    if path.exists():
        return path
    with log.open() as rows, path.with_suffix(".draft").open("w") as out:
        names = next(rows).strip().split(",")[1:]
        for row in rows:
            label, *cells = row.rstrip("\n").split(",")
            features = (
                f"{name}={(int(cell) + 1).bit_length() if name[0] == 'I' else cell}"
                for name, cell in zip(names, cells, strict=True)
                if cell
            )
            out.write(f"{1 if label == '1' else -1} | {' '.join(features)}\n")
    return path.with_suffix(".draft").rename(path)


def wabbit_auc(test: Path) -> float:
    text, scores = as_wabbit_text(test), WORK / "wabbit.scores"
    timed(*WABBIT, "--testonly", "-i", WABBIT_MODEL, "-d", text, "-p", scores)
    is_positive = np.loadtxt(test, delimiter=",", skiprows=1, usecols=0) == 1
    ranks = np.loadtxt(scores).argsort().argsort()
    positives, negatives = is_positive.sum(), (~is_positive).sum()
    ordered_pairs = ranks[is_positive].sum() - positives * (positives - 1) / 2
    return float(ordered_pairs / (positives * negatives))


def rate(timings: list[Timing]) -> float:
    return ROWS / median(timing.seconds for timing in timings)


def show_process(name: str, timings: list[Timing]) -> None:
    peak_mb = max(timing.peak_mb for timing in timings)
    show(f"{name}: whole process", f"{rate(timings):,.0f} rows/s, {peak_mb:.0f} MB")


def compare_with_wabbit(data: Path, test: Path) -> None:
    text = as_wabbit_text(data)
    theirs, ours = [], []
    for _ in range(ROUNDS):  # In turn, so that both meet the same state of the machine.
        theirs.append(timed(*WABBIT, "-d", text, "-b", 24, "-l", 0.1, "-f", WABBIT_MODEL))
        ours.append(train(data, "--model", "lr", *ONE_EPOCH))
    show_process("Vowpal Wabbit, from text", theirs)
    show("Vowpal Wabbit: test AUC", f"{wabbit_auc(test):.4f}")
    show_process("lr", ours)
    ratio = rate(ours) / rate(theirs)
    show("lr against Vowpal Wabbit", f"{ratio:.2f} x", "4 x", ratio >= 4)


def measure_model(model: str, data: Path, test: Path) -> None:
    timings = [train(data, "--model", model, *ONE_EPOCH) for _ in range(3)]
    if model != "lr":
        show_process(model, timings)
    steps = median(timing.result()["rows_per_second"] for timing in timings)
    show(f"{model}: steps alone", f"{steps:,.0f} rows/s")
    auc, target = auc_on(test), AUC_TARGETS[model]
    show(f"{model}: test AUC", f"{auc:.4f}", str(target), auc >= target)
    if model == "fm":
        peak_mb = max(timing.peak_mb for timing in timings)
        show("fm: peak memory", f"{peak_mb:.0f} MB", "700 MB", peak_mb <= 700)


def measure_large_log() -> None:
    done = train(click_log(10 * ROWS), "--model", "lr", *ONE_EPOCH, "--max-memory", "1G")
    figure = f"{10 * ROWS / done.seconds:,.0f} rows/s, {done.peak_mb:.0f} MB"
    show("lr, 10 million rows, --max-memory 1G", figure, "1 GiB", done.peak_mb * 1e6 <= 2**30)


def measure_real_data(directory: Path) -> None:
    for name, suffix, target in [("adult", ".csv", 0.925), ("flights", ".csv.zst", 0.72)]:
        done = train(directory / name / f"train{suffix}")
        result, auc = done.result(), auc_on(directory / name / f"test{suffix}")
        whole = result["rows"] * result["epochs"] / done.seconds
        show(
            f"{name}, defaults: {result['epochs']} epochs in {done.seconds:.2f} s",
            f"{whole:,.0f} rows/s",
        )
        show(f"{name}, defaults: test AUC", f"{auc:.4f}", str(target), auc >= target)


def main() -> None:
    data, test = click_log(ROWS), click_log(ROWS // 5, part=2)
    compare_with_wabbit(data, test)
    for model in AUC_TARGETS:
        measure_model(model, data, test)
    measure_large_log()
    if len(sys.argv) > 1:
        measure_real_data(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
