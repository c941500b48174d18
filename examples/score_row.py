"""Scores rows from a model file without Muster, as docs/formats.md describes.

Usage: python score_row.py RUN/model.safetensors ROWS.csv

Needs the numpy, safetensors and xxhash packages. The CSV must be clean: commas, UTF-8, plain
numbers, empty cells for missing values, and names and values already spelled as Muster spells them.
Lists have no brackets. A boolean may have any of its spellings, and a time is ISO 8601. Models
with a history or a side table are refused.
"""

import csv
import datetime
import json
import math
import sys
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file
from xxhash import xxh3_64_intdigest

BOOLEANS = {
    **dict.fromkeys(["false", "no", "f", "n"], "0"),
    **dict.fromkeys(["true", "yes", "t", "y"], "1"),
}

Floats = NDArray[np.float64]
Field = dict[str, Any]
Members = list[tuple[int, float]]  # The keys that a cell stands for, each with its weight.


def stream_key(seed: int, position: int) -> int:
    """Output number `position` of SplitMix64."""
    bits = (seed + (position + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def tokens_of(field: Field, cell: str, separator: str) -> list[str]:
    """The texts that a cell is hashed as. That of a missing value is empty."""
    if field.get("boolean"):
        cell = BOOLEANS.get(cell.lower(), cell)
    if field["kind"] == "multi":
        return [part for part in cell.split(separator) if part] or [""]
    if field["kind"] == "number" and cell:
        return [str(bisect_right(field["edges"], float(cell)))]
    return [cell]


def smooth_members(field: Field, seed: int, cell: str) -> Members:
    """A number's bin, the knots on either side of it, and its normal score."""
    if not cell:
        return [(stream_key(seed, 256), 1)]
    knots, scores = field["knots"], field["scores"]
    value = min(max(float(np.float32(cell)), knots[0]), knots[-1])
    knot = min(bisect_right(knots, value), len(knots) - 1) - 1
    way = (value - knots[knot]) / (knots[knot + 1] - knots[knot])
    score = scores[knot] + way * (scores[knot + 1] - scores[knot])
    way, score = round(way * 65535) / 65535, int(score * 4096) / 4096
    return [
        (stream_key(seed, 257 + bisect_right(field["edges"], float(cell))), 0.35),
        (stream_key(seed, 1 + knot), (1 - way) / 2),
        (stream_key(seed, 2 + knot), way / 2),
        (stream_key(seed, 0), score / 2),
    ]


def time_members(field: Field, seed: int, cell: str) -> Members:
    """The hour, the weekday and perhaps the day or the period, all in UTC."""
    if field["format"] != "iso":
        raise ValueError(f"this example cannot read the times of {field['name']}: not ISO 8601")
    tokens = [b""]
    if cell:
        time = datetime.datetime.fromisoformat(cell)
        time = time.astimezone(datetime.UTC) if time.tzinfo else time
        tokens = [b"%d" % time.hour, b"%d" % (24 + time.weekday())]
        days = (time.date() - datetime.date(1970, 1, 1)).days
        if field.get("day"):
            tokens.append(days.to_bytes(8, "little", signed=True))
        if "periods" in field:
            tokens.append(b"%d" % (31 + sum(start <= days for start in field["periods"])))
    return [(xxh3_64_intdigest(token, seed), 1 / math.sqrt(len(tokens))) for token in tokens]


def members_of(field: Field, cell: str, separator: str) -> Members:
    seed = xxh3_64_intdigest(field["name"].encode())
    if "knots" in field:
        return smooth_members(field, seed, cell)
    if field["kind"] == "time":
        return time_members(field, seed, cell)
    if field["kind"] == "vector":
        values = map(float, cell.split(separator)) if cell else field["centre"]
        return [
            (stream_key(seed, at), (value - centre) * field["scale"])
            for at, (value, centre) in enumerate(zip(values, field["centre"], strict=True))
        ]
    tokens = tokens_of(field, cell, separator)
    weight = 1 / math.sqrt(len(tokens))
    return [(xxh3_64_intdigest(token.encode(), seed), weight) for token in tokens]


def apply_op(node: dict[str, Any], inputs: list[Floats], tensors: dict[str, Any]) -> Floats:
    """A node other than the lookup. An input that has a value for each field is a matrix."""
    x, y = inputs[0], inputs[-1]
    weight: Any = tensors.get(f"{node.get('name')}.weight")
    bias: Any = tensors.get(f"{node.get('name')}.bias")
    groups = node.get("groups", 1)
    ops: dict[str, Callable[[], Any]] = {
        "sum_fields": lambda: x.sum(axis=0),
        "concat_fields": lambda: x.ravel(),
        **dict.fromkeys(["field_linear", "linear", "logit_linear"], lambda: x.ravel() @ weight),
        **dict.fromkeys(["bias", "logit_bias"], lambda: x + bias),
        "bias_relu": lambda: np.maximum(x + bias, 0),
        "half_squared_norm": lambda: [x @ x / 2],
        "add": lambda: x + y,
        "multiply": lambda: x * y,
        "cross": lambda: x * (y + bias + 1),
        "scale": lambda: node["factor"] * x,
        "dot": lambda: [x @ y],
        "grouped_linear": lambda: np.einsum(
            "gi,gio->go", x.reshape(groups, -1), np.stack(np.split(weight, groups))
        ),
        "softmax": lambda: [np.exp(g - np.logaddexp.reduce(g)) for g in np.split(x, groups)],
        "mix": lambda: x.reshape(-1, groups) @ y.reshape(groups, -1),
    }
    if node["op"] not in ops:
        raise ValueError(f"this example does not know the op {node['op']}")
    return np.ravel(ops[node["op"]]())


def prediction(head: dict[str, Any], logit: float) -> float:
    if head["loss"] == "logistic":
        logit += math.log(head.get("negative-rate", 1))
        return (1 + math.tanh(logit / 2)) / 2  # The logistic function, safe from overflow.
    mean: float = head["mean"]
    deviation: float = head["deviation"]
    if head["loss"] == "squared":
        return mean + logit * deviation / 2
    return mean * math.exp(min(max(logit * min(deviation / mean / 2, 1), -30), 30))


class Model:
    def __init__(self, path: str) -> None:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        if metadata.get("format") != "muster-model" or metadata["version"] not in ("1", "2"):
            raise ValueError(f"{path} is not a Muster model of format 1 or 2")
        schema = json.loads(metadata["schema"])
        if schema.get("rules", 1) > 2:
            raise ValueError(f"{path} has encoding rules newer than 2")
        self.fields: list[Field] = schema["fields"]
        if "feature_store" in metadata or any(f["kind"] == "sequence" for f in self.fields):
            raise ValueError(f"{path} has a history or a side table; use `muster predict`")
        if "party" in metadata:
            raise ValueError(f"{path} is one party's half of a model")
        self.heads = schema.get("heads", [{"loss": "logistic"}])
        self.separator: str = schema.get("list-separator", "|")
        self.graph = json.loads(metadata.get("graph", "null"))
        self.tensors = load_file(path)

    def output_names(self) -> list[str]:
        return [
            (f"{head['name']}_" if len(self.heads) > 1 else "")
            + ("probability" if head["loss"] == "logistic" else "prediction")
            for head in self.heads
        ]

    def vector(self, field: Field, cell: str) -> Floats:
        """A cell's linear weight, then its embedding. An unknown key adds nothing."""
        keys, weights = self.tensors["ids.keys"], self.tensors["ids.weights"]
        total = np.zeros(weights.shape[1])
        for key, weight in members_of(field, cell, self.separator):
            at = keys.searchsorted(np.uint64(key))
            if at < len(keys) and keys[at] == np.uint64(key):
                total += weight * weights[at]
        return total

    def implied_logit(self, linear: Floats, embeddings: Floats) -> Floats:
        """Format 1 stores no graph: it is lr, fm or deepfm."""
        pairs = ((embeddings.sum(axis=0) ** 2).sum() - (embeddings**2).sum()) / 2
        logit: Floats = linear.sum() + pairs + self.tensors["output.bias"]
        units, layer = embeddings.ravel(), 0
        while (weight := self.tensors.get(f"hidden.{layer}.weight")) is not None:
            units = np.maximum(units @ weight + self.tensors[f"hidden.{layer}.bias"], 0)
            layer += 1
        return logit + units @ self.tensors["output.weight"] if layer > 0 else logit

    def graph_logits(self, linear: Floats, embeddings: Floats) -> Floats:
        """Format 2 lists its nodes in an order in which they can be computed."""
        values: dict[int, Floats] = {}
        for node in self.graph["nodes"]:
            inputs = [values[number] for number in node["inputs"]]
            if node["op"] == "lookup":
                outputs = [linear, embeddings]
            elif node["op"] == "fm_lookup":
                outputs = [linear - (embeddings**2).sum(axis=1, keepdims=True) / 2, embeddings]
            elif node["op"] == "pairwise_dots":
                rows = inputs[0].reshape(len(self.fields), -1)
                outputs = [(rows @ rows.T)[np.tril_indices(len(rows), -1)]]
            else:
                outputs = [apply_op(node, inputs, self.tensors)]
            values.update(zip(node["outputs"], outputs, strict=True))
        return values[self.graph["logit"]]

    def predict(self, row: dict[str, str]) -> list[float]:
        vectors = np.stack([self.vector(field, row[field["name"]]) for field in self.fields])
        vectors *= np.reshape((self.graph or {}).get("field_scales", 1), (-1, 1))
        compute = self.graph_logits if self.graph else self.implied_logit
        return list(map(prediction, self.heads, compute(vectors[:, :1], vectors[:, 1:])))


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        model = Model(sys.argv[1])
    except ValueError as cause:
        sys.exit(str(cause))
    with open(sys.argv[2], newline="", encoding="utf-8") as file:
        csv.writer(sys.stdout, lineterminator="\n").writerow(model.output_names())
        for row in csv.DictReader(file):
            print(",".join(f"{value:.9g}" for value in model.predict(row)))


if __name__ == "__main__":
    main()
