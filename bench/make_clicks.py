"""Writes a seeded, synthetic click log shaped like Criteo's: 13 counts and 26 categories.

Usage: make_clicks.py DIRECTORY [TRAIN_ROWS [TEST_ROWS]]

A label is drawn from sigmoid(bias + a weight for each value + rank-4 terms for pairs of 14 of the
columns). Every planted number is a hash of its column and value, so ten million values need no
table. The true probabilities score an AUC of 0.840.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Values = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Cells = NDArray[np.bytes_]

SEED = 1
BLOCK_ROWS = 50_000
POSITIVE_SHARE = 0.25
ZIPF = 1.15
RANK = 4

# fmt: off
COUNT_MISSING = [.45, 0, .21, .22, .03, .22, .04, 0, .04, .45, .04, .77, .22]
COUNT_LOG_MEAN = [.5, 2, 2, 1.5, 7, 3.5, 1.5, 2, 3.5, -.5, .5, -.5, 1.5]
COUNT_LOG_DEVIATION = [1.2, 2, 1.4, 1, 2.3, 1.7, 1.5, 1.1, 1.5, .7, 1, 1, 1.2]
CATEGORY_SIZES = [
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
    27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
]
CATEGORY_MISSING = {
    2: .03, 3: .03, 11: .03, 15: .03, 18: .44, 19: .44, 20: .03, 21: .76, 23: .03, 24: .44, 25: .44,
}
PAIRED_COLUMNS = [2, 5, 7, 10, 13, 14, 17, 18, 20, 21, 26, 29, 35, 37]
# fmt: on
COUNTS = len(COUNT_MISSING)


def mix(bits: Hashes) -> Hashes:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def hashed(column: int, purpose: int, values: Values) -> Hashes:
    first = mix(values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15))
    return mix(first + np.uint64((SEED << 20) + (column << 8) + purpose))


def planted(column: int, purpose: int, values: Values) -> Floats:
    """A number of mean 0 and variance 1 for each value."""
    uniform = (hashed(column, purpose, values) >> np.uint64(11)) * 2.0**-53
    return np.asarray((uniform - 0.5) * 12**0.5)


def draw_count(draw: np.random.Generator, index: int, rows: int) -> tuple[Cells, Values]:
    logs = draw.normal(COUNT_LOG_MEAN[index], COUNT_LOG_DEVIATION[index], rows)
    counts = np.floor(np.exp(np.minimum(logs, 16))).astype(np.int64)
    missing = draw.random(rows) < COUNT_MISSING[index]
    bins = 1 + np.log2(1 + counts).astype(np.int64)
    return np.where(missing, b"", counts.astype("S8")), np.where(missing, 0, bins)


def draw_category(draw: np.random.Generator, index: int, rows: int) -> tuple[Cells, Values]:
    size, power = CATEGORY_SIZES[index], 1 - ZIPF
    ranks = (1 + draw.random(rows) * ((size + 1) ** power - 1)) ** (1 / power)
    values = np.minimum(ranks.astype(np.int64), size)
    missing = draw.random(rows) < CATEGORY_MISSING.get(index, 0)
    shifts = np.arange(0, 32, 4, dtype=np.uint64)
    nibbles = (hashed(COUNTS + index, 255, values)[:, None] >> shifts) & np.uint64(15)
    names = np.frombuffer(b"0123456789abcdef", np.uint8)[nibbles.astype(np.int64)].view("S8")[:, 0]
    return np.where(missing, b"", names), np.where(missing, 0, values)


def draw_block(draw: np.random.Generator, rows: int) -> tuple[list[Cells], Floats]:
    """The cells by column, and each row's logit without the bias."""
    columns = [draw_count(draw, index, rows) for index in range(COUNTS)]
    columns += [draw_category(draw, index, rows) for index in range(len(CATEGORY_SIZES))]
    logits = np.zeros(rows)
    for column, (_, values) in enumerate(columns):
        logits += 0.18 * planted(column, 0, values)
    for factor in range(1, RANK + 1):
        parts = np.stack([0.23 * planted(c, factor, columns[c][1]) for c in PAIRED_COLUMNS])
        logits += 0.5 * (parts.sum(0) ** 2 - (parts * parts).sum(0))
    return [cells for cells, _ in columns], logits


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-logits)))


def find_bias() -> float:
    _, logits = draw_block(np.random.default_rng([SEED, 0]), BLOCK_ROWS)
    low, high = -20.0, 20.0
    for _ in range(40):
        bias = (low + high) / 2
        low, high = (low, bias) if sigmoid(logits + bias).mean() > POSITIVE_SHARE else (bias, high)
    return bias


def write_log(path: Path, rows: int, part: int) -> None:
    """Part 1 is for training and part 2 for testing. The file appears only when it is whole."""
    bias, draw = find_bias(), np.random.default_rng([SEED, part])
    names = ["label", *(f"I{i + 1}" for i in range(COUNTS))]
    names += [f"C{i + 1}" for i in range(len(CATEGORY_SIZES))]
    draft = path.with_suffix(".draft")
    with draft.open("wb") as out:
        out.write(",".join(names).encode() + b"\n")
        for done in range(0, rows, BLOCK_ROWS):
            columns, logits = draw_block(draw, min(BLOCK_ROWS, rows - done))
            labels = np.where(draw.random(len(logits)) < sigmoid(logits + bias), b"1", b"0")
            lines = zip(*(cells.tolist() for cells in [labels, *columns]), strict=True)
            out.write(b"\n".join(map(b",".join, lines)) + b"\n")
    draft.rename(path)


def main() -> None:
    directory, sizes = Path(sys.argv[1]), [int(word) for word in sys.argv[2:]]
    train_rows, test_rows = sizes + [1_000_000, 200_000][len(sizes) :]
    directory.mkdir(parents=True, exist_ok=True)
    write_log(directory / "train.csv", train_rows, 1)
    write_log(directory / "test.csv", test_rows, 2)


if __name__ == "__main__":
    main()
