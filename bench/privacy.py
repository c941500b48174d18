"""What two parties give away on the bundled census sample: labels, and then features."""

import csv
import io
import json
import subprocess
from collections.abc import Sequence
from statistics import mean
from typing import Any

import numpy as np
import xxhash
from common import ROOT, WORK, show, timed_pair
from numpy.typing import NDArray
from safetensors.numpy import load_file

GUEST = ["label", "age", "fnlwgt", "education_num", "capital_gain", "capital_loss"]
# Categories, so that their keys need no bins.
HOST = ["occupation", "relationship", "education", "marital_status", "workclass", "race", "sex"]
EPSILONS = (None, 4, 3, 2, 1, 0.5)
SECRETS = 5
KNOWN_ROWS = (30, 300)

Rows = Sequence[dict[str, str]]


def census() -> Rows:
    text = subprocess.check_output(
        ["zstd", "-dc", ROOT / "examples/adult/train.csv.zst"], text=True
    )
    return [row | {"id": str(i)} for i, row in enumerate(csv.DictReader(io.StringIO(text)))]


def join(part: str, rows: Rows) -> None:
    sides = []
    for name, role, columns in (("guest", "leader", GUEST), ("host", "follower", HOST)):
        table = WORK / f"census-{name}.csv"
        with table.open("w", newline="") as file:
            writer = csv.DictWriter(file, ["id", *columns], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)
        words = ["join", table, "--id", "id", "--role", role, "--match", "plain", "--fresh"]
        sides.append([*words, "--out", WORK / f"{name}.{part}"])
    timed_pair(sides)


def train(guest: Sequence[object], host: Sequence[object]) -> Any:
    """With new secrets. Gives the guest's results of training and of evaluating, as one."""
    sides = []
    for name, own in (("guest", ["--label", "label", *guest]), ("host", host)):
        (WORK / f"{name}.run" / "secret.key").unlink(missing_ok=True)
        sides.append(
            ["train", WORK / f"{name}.train", "--out", WORK / f"{name}.run", "--fresh", *own]
        )
    trained = json.loads(timed_pair(sides)[0].output)
    sides = [["eval", WORK / f"{name}.run", WORK / f"{name}.test"] for name in ("guest", "host")]
    return trained | json.loads(timed_pair(sides)[0].output)


def shares(rows: Rows, columns: Sequence[str]) -> NDArray[np.float64]:
    """The sums that the host's half sends for these rows."""
    half = load_file(WORK / "host.run" / "model.safetensors")
    places = {key: place for place, key in enumerate(half["ids.keys"].tolist())}
    weights = np.vstack([half["ids.weights"], np.zeros_like(half["ids.weights"][0])])
    seeds = {name: xxhash.xxh3_64_intdigest(name.encode()) for name in sorted(columns)}
    keys = [
        [xxhash.xxh3_64_intdigest(row[n].encode(), s) for n, s in seeds.items()] for row in rows
    ]
    values = weights[[[places.get(key, -1) for key in row] for row in keys]].astype(np.float64)
    embeddings = values[:, :, 1:]
    parts = [values[:, :, 0].sum(1) - (embeddings**2).sum((1, 2)) / 2, embeddings.sum(1)]
    if "hidden.0.weight" in half:
        parts.append(embeddings.reshape(len(rows), -1) @ half["hidden.0.weight"])
    return np.column_stack(parts)


def guessed_share(sums: NDArray[np.float64], truth: Sequence[str], known: int) -> float:
    """Of a column's cells, by a guest that knows the first rows' and copies from the row whose
    sums are nearest, or fits a linear map from the sums: whichever does better."""
    values, codes = np.unique(truth, return_inverse=True)
    nearest = codes[((sums[known:, None] - sums[:known]) ** 2).sum(2).argmin(1)]
    inputs = np.column_stack([sums, np.ones(len(sums))])
    fitted = np.linalg.lstsq(inputs[:known], np.eye(len(values))[codes[:known]], rcond=1e-5)[0]
    linear = (inputs[known:] @ fitted).argmax(1)
    return max(float(np.mean(guess == codes[known:])) for guess in (nearest, linear))


def main() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    rows = census()
    test = rows[::5]
    join("train", [row for i, row in enumerate(rows) if i % 5])
    join("test", test)
    for epsilon in EPSILONS:
        runs = [train(["--label-epsilon", epsilon] if epsilon else [], []) for _ in range(SECRETS)]
        names = ("auc", "leak_auc_by_direction", "leak_auc_by_norm")
        figures = " ".join(f"{mean(run[name] for run in runs):.3f}" for name in names)
        show(f"epsilon {epsilon}: test AUC, leak AUC by direction, by norm", figures)
    truth = [row[HOST[0]] for row in test]
    show(
        f"{HOST[0]} guessed as its commonest value",
        f"{max(map(truth.count, set(truth))) / len(truth):.0%}",
    )
    for model in ("lr", "fm", "deepfm"):
        for width in (1, 3, len(HOST)):
            ignored = ["--ignore", ",".join(HOST[width:])] if HOST[width:] else []
            train(["--model", model], ignored)
            sums = shares(test, HOST[:width])
            found = " ".join(f"{guessed_share(sums, truth, known):.0%}" for known in KNOWN_ROWS)
            show(f"  from {model} on {width} columns, knowing {KNOWN_ROWS} rows", found)


if __name__ == "__main__":
    main()
