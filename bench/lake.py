"""Parquet beside the same table as CSV: the time of whole commands, memory, and the model."""

import os
import sys
from pathlib import Path
from statistics import median

import pyarrow.csv
import pyarrow.parquet
from common import MUSTER, ONE_EPOCH, RUN, Timing, click_log, show, timed, train

ROUNDS = 9
FEW_COLUMNS = ("--features", "I1,I5,I9,I13,C3,C7,C11,C15,C19,C23")  # Every fourth.


def as_parquet(text: Path) -> Path:
    """With pyarrow's defaults."""
    path = text.with_suffix(".parquet")
    if not path.exists():
        options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(text, convert_options=options), path)
    return path


def as_zstd(text: Path) -> Path:
    path = text.with_suffix(".csv.zst")
    if not path.exists():
        timed("zstd", "--quiet", "--force", text, "-o", path)
    return path


def compare(what: str, pairs: list[list[Timing]]) -> None:
    """Each pair is a run on text and then one on Parquet."""
    ratio = median(typed.seconds / text.seconds for text, typed in pairs)
    cpu_ratio = median(typed.cpu_seconds / text.cpu_seconds for text, typed in pairs)
    show(f"{what}: Parquet's time over CSV's", f"{ratio:.2f}", "1.00", ratio <= 1)
    show("  in CPU time", f"{cpu_ratio:.2f}")
    show("  peak memory, CSV and Parquet", ", ".join(f"{it.peak_mb:.0f} MB" for it in pairs[0]))


def compare_training(what: str, files: list[Path], *flags: object) -> None:
    models = set()
    pairs: list[list[Timing]] = [[] for _ in range(ROUNDS)]
    for pair in pairs:
        for data in files:
            pair.append(train(data, *flags, *ONE_EPOCH))
            models.add(hash((RUN / "model.safetensors").read_bytes()))
    compare(what, pairs)
    show("  different models", str(len(models)), "1", len(models) == 1)


def compare_memory(small: Path) -> None:
    """Of scoring, beside four times the rows in a single row group."""
    large = small.with_name(f"four-times-{small.name}")
    if not large.exists():
        table = pyarrow.concat_tables([pyarrow.parquet.read_table(small)] * 4)
        pyarrow.parquet.write_table(table, large, row_group_size=len(table))
    one, four = (timed(MUSTER, "predict", RUN, it, "--out", os.devnull) for it in (small, large))
    figure = f"{one.peak_mb:.0f} MB, {four.peak_mb:.0f} MB"
    is_flat = four.peak_mb < 1.1 * one.peak_mb
    show("predict's peak memory, and on 4 times the rows", figure, "within 10%", is_flat)


def main(rows: int) -> None:
    text = click_log(rows)
    files = [text, as_parquet(text)]
    compare_training("train lr", files, "--model", "lr")
    compare_memory(files[1])
    compare_training("train lr, 10 columns", files, "--model", "lr", *FEW_COLUMNS)
    compare_training("train lr, CSV in zstd", [as_zstd(text), files[1]], "--model", "lr")
    compare_training("train deepfm", files)
    compare("eval", [[timed(MUSTER, "eval", RUN, data) for data in files] for _ in range(ROUNDS)])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
