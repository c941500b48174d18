"""Parquet beside the same table as CSV: the time of whole commands, memory, and the model."""

import sys
from pathlib import Path
from statistics import median

import pyarrow.csv
import pyarrow.parquet
from common import MUSTER, ONE_EPOCH, RUN, Timing, click_log, show, timed, train

ROUNDS = 3


def as_parquet(text: Path) -> Path:
    """With pyarrow's defaults."""
    path = text.with_suffix(".parquet")
    if not path.exists():
        options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(text, convert_options=options), path)
    return path


def compare(what: str, pairs: list[list[Timing]]) -> None:
    ratio = median(typed.seconds / text.seconds for text, typed in pairs)
    cpu_ratio = median(typed.cpu_seconds / text.cpu_seconds for text, typed in pairs)
    show(f"{what}: Parquet's time over CSV's", f"{ratio:.2f}", "1.00", ratio <= 1)
    show("  in CPU time", f"{cpu_ratio:.2f}")
    show("  peak memory, CSV and Parquet", ", ".join(f"{it.peak_mb:.0f} MB" for it in pairs[0]))


def main(rows: int) -> None:
    files = [click_log(rows), as_parquet(click_log(rows))]
    for model in ("lr", "deepfm"):
        models = set()
        pairs: list[list[Timing]] = [[] for _ in range(ROUNDS)]
        for pair in pairs:
            for data in files:
                pair.append(train(data, "--model", model, *ONE_EPOCH))
                models.add(hash((RUN / "model.safetensors").read_bytes()))
        compare(f"train {model}", pairs)
        show("  different models", str(len(models)), "1", len(models) == 1)
    compare("eval", [[timed(MUSTER, "eval", RUN, data) for data in files] for _ in range(ROUNDS)])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
