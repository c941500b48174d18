"""Looks into run directories and model files, and scores predictions without Muster."""

import json
import math
from pathlib import Path

import numpy as np
import xxhash
from harness import checkpoint_steps, wait_until
from safetensors import safe_open
from safetensors.numpy import load_file

MODELS = ["lr", "fm", "deepfm"]
# With no validation the model is that of the last step, so every step shows in its bytes.
EVERY_ROW = ["--holdout", 0]
ENDLESS = ["--epochs", 1_000_000]


def train_words(data, out, *flags):
    return ["train", data, "--label", "label", "--out", out, *flags]


def snapshot(out):
    """Every name under a directory, with a file's content."""
    paths = Path(out).rglob("*")
    return {str(path.relative_to(out)): path.is_file() and path.read_bytes() for path in paths}


def checkpoint_path(out, step):
    return Path(out) / "checkpoints" / f"step-{step:012}"


def newest_step(out):
    return max(checkpoint_steps(out), default=0)


def wait_for_step(process, out, step):
    """Waits until a run that has no end of its own has saved `step` or a later one."""
    wait_until(lambda: newest_step(out) >= step or process.poll() is not None, f"step {step}")
    assert process.poll() is None, process.log()


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def tensors(out):
    return load_file(Path(out) / "model.safetensors")


def metadata(out, part):
    with safe_open(Path(out) / "model.safetensors", "numpy") as model:
        return json.loads(model.metadata()[part])


def key_of(column, value):
    return xxhash.xxh3_64_intdigest(value.encode(), xxhash.xxh3_64_intdigest(column.encode()))


def by_key(out, name="ids.weights"):
    found = tensors(out)
    return dict(zip(found["ids.keys"].tolist(), found[name], strict=True))


def metrics(out, name):
    lines = map(json.loads, (Path(out) / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["name"] == name]


def auc(labels, scores):
    """By its definition: the share of pairs in the right order, with ties as half."""
    labels, scores = np.array(labels), np.array(scores)
    return (np.sign(scores[labels == 1, None] - scores[labels == 0]).mean() + 1) / 2


def logloss(labels, scores, weights=None):
    losses = [-math.log(p if y else 1 - p) for y, p in zip(labels, scores, strict=True)]
    return np.average(losses, weights=weights)


def labels_of(rows):
    return [int(row[0]) for row in rows[1:]]
