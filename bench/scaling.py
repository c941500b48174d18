"""Muster against itself: threads, rows, memory, checkpoints, precision; and defaults on real data.

Usage: scaling.py [DATA], as for single.py.
"""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from common import BUILD, ONE_EPOCH, auc_on, click_log, show, timed, train

ROUNDS = int(os.environ.get("ROUNDS", 5))
ROWS = 1_000_000
WIDE = ("--hidden", "400,400,400")


def rate(*flags: object) -> float:
    return float(train(click_log(ROWS), *ONE_EPOCH, *flags).result()["rows_per_second"])


def measure_threads() -> None:
    for model in ("lr", "fm", "deepfm"):
        gain = median(
            rate("--model", model, "--threads", 2) / rate("--model", model, "--threads", 1)
            for _ in range(ROUNDS)
        )
        target = "" if model == "fm" else "1.7 x"
        show(f"{model}: 2 threads against 1, steps alone", f"{gain:.2f} x", target, gain >= 1.7)


def measure_products() -> None:
    def products_alone() -> float:
        words = [str(BUILD / "bench/multiply"), "--rate"]
        running = [subprocess.Popen(words, stdout=subprocess.PIPE) for _ in os.sched_getaffinity(0)]
        return sum(float(each.communicate()[0]) for each in running)

    share = median(rate(*WIDE, "--max-steps", 200) / products_alone() for _ in range(ROUNDS))
    show("deepfm 400,400,400: of its products' own rate", f"{share:.0%}", "80%", share >= 0.8)


def measure_rows() -> None:
    small, large = (
        [
            train(click_log(rows), "--model", "lr", *ONE_EPOCH, "--max-memory", "1G")
            for _ in range(3)
        ]
        for rows in (ROWS, 10 * ROWS)
    )
    times = median(run.seconds for run in large) / median(run.seconds for run in small)
    show("lr: 10 times the rows", f"{times:.1f} x the time", "12 x", times <= 12)
    for runs in (small, large):
        result, peak_mb = runs[0].result(), runs[0].peak_mb
        what = f"lr: {result['rows']:,} rows, {result['ids']:,} ids, --max-memory 1G"
        show(what, f"{peak_mb:.0f} MB", "1 GiB", peak_mb * 1e6 <= 2**30)


def measure_table() -> None:
    ids = train(click_log(ROWS), "--model", "lr", *ONE_EPOCH).result()["ids"]
    ratio = int(timed(BUILD / "bench/table_size", ids).output) / (ids * (8 + 2 * 17 * 4))
    show("fm's table over its keys, weights and state", f"{ratio:.2f} x", "1.3 x", ratio <= 1.3)


def measure_checkpoints() -> None:
    def seconds(every: str) -> float:
        flags = ["--model", "deepfm", "--epochs", 5, "--holdout", 0, "--checkpoint-every", every]
        return float(train(click_log(ROWS), *flags).result()["train_seconds"])

    cost = median(seconds("5s") / seconds("1h") for _ in range(ROUNDS)) - 1
    show("deepfm: a checkpoint every 5 s", f"{cost:+.1%} time", "5%", cost <= 0.05)


def measure_precision() -> None:
    features = Path("/proc/cpuinfo").read_text()
    if "avx512_bf16" not in features:
        show("--precision bf16", "not on this processor")
        return
    test = click_log(ROWS // 5, part=2)
    for hidden in ("64,32", "400,400,400"):
        plain, rounded = (("--hidden", hidden, "--precision", each) for each in ("fp32", "bf16"))
        gain = median(rate(*rounded) / rate(*plain) for _ in range(ROUNDS))
        plain_auc = auc_on(test)
        rate(*rounded)
        change = auc_on(test) - plain_auc
        what, figure = f"deepfm {hidden}: --precision bf16", f"{gain:.2f} x, AUC {change:+.4f}"
        target = "2.5 x" if "amx_bf16" in features and hidden == WIDE[1] else ""
        show(what, figure, target, gain >= 2.5 and change >= -0.001)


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
    measure_threads()
    measure_products()
    measure_rows()
    measure_table()
    measure_checkpoints()
    measure_precision()
    if len(sys.argv) > 1:
        measure_real_data(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
