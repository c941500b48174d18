"""A data set in each peer's own format. Converting is never timed.

Every peer gets the columns and bins that Muster chose, so that AUCs compare the trainers alone.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from common import RUN, WORK, train
from numpy.typing import NDArray
from pyarrow import csv


def model_metadata(part: str) -> Any:
    """Of the model in RUN."""
    with (RUN / "model.safetensors").open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return json.loads(header["__metadata__"][part])


def _cells(table: Any, field: dict[str, Any]) -> Any:
    """A column as text: the category, or the number of the bin. A missing value is empty."""
    column = table[field["name"]]
    if field["kind"] != "number":
        return column
    numbers = pc.if_else(pc.equal(column, ""), None, column).cast(pa.float64()).to_numpy()
    bins = np.searchsorted(field["edges"], numbers, side="right")
    return pa.chunked_array([pa.array(bins, mask=np.isnan(numbers))]).cast("string").fill_null("")


def _read(path: Path) -> Any:
    names = csv.open_csv(path).schema.names
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    return csv.read_csv(path, convert_options=as_text).rename_columns([n.lower() for n in names])


def _write_lines(path: Path, starts: NDArray[np.str_], words: Iterator[Any]) -> None:
    lines = pc.binary_join_element_wise(
        pa.array(starts, pa.large_string()),
        *(word.cast(pa.large_string()) for word in words),
        pa.scalar(" ", pa.large_string()),
    )
    with path.open("w") as out:
        out.writelines(f"{line}\n" for line in lines.to_pylist())


@dataclass
class DataSet:
    name: str
    train: Path
    test: Path

    def file(self, part: str, suffix: str) -> Path:
        """`part` is train or test. The suffixes are vw, ids, svm and npz."""
        if not (WORK / f"{self.name}-test.npz").exists():
            self._convert()
        return WORK / f"{self.name}-{part}.{suffix}"

    def labels(self, part: str) -> NDArray[np.bool_]:
        return np.asarray(np.load(self.file(part, "npz"))["labels"])

    def auc(self, scores: Path) -> float:
        """Of a score for each test row. Equal scores share their ranks."""
        _, places, counts = np.unique(np.loadtxt(scores), return_inverse=True, return_counts=True)
        ranks, is_positive = (np.cumsum(counts) - (counts + 1) / 2)[places], self.labels("test")
        positives, negatives = is_positive.sum(), (~is_positive).sum()
        ordered_pairs = ranks[is_positive].sum() - positives * (positives - 1) / 2
        return float(ordered_pairs / (positives * negatives))

    def _convert(self) -> None:
        print(f"converting {self.name} for the peers", file=sys.stderr)
        train(self.train, "--model", "lr", "--max-steps", 1)
        fields = model_metadata("schema")["fields"]
        known: list[Any] = []
        for part, path in [("train", self.train), ("test", self.test)]:
            table = _read(path)
            labels = pc.equal(table["label"], "1").to_numpy()
            columns = [_cells(table, field) for field in fields]
            known = known or [column.unique() for column in columns]
            firsts = np.cumsum([1, *map(len, known)])  # 0 is an id that training did not have.
            ids = [
                pc.add(pc.index_in(column, values), int(first)).fill_null(0)
                for column, values, first in zip(columns, known, firsts, strict=False)
            ]
            named = (
                pc.binary_join_element_wise(field["name"], column, "=")
                for field, column in zip(fields, columns, strict=True)
            )
            ones = (pc.binary_join_element_wise(each.cast("string"), "1", ":") for each in ids)
            stem = WORK / f"{self.name}-{part}"
            _write_lines(stem.with_suffix(".vw"), np.where(labels, "1 |", "-1 |"), named)
            _write_lines(stem.with_suffix(".ids"), np.where(labels, "1 |", "-1 |"), iter(ids))
            _write_lines(stem.with_suffix(".svm"), np.where(labels, "1", "0"), ones)
            np.savez(stem, labels=labels, ids=np.stack(ids, 1).astype(np.int32))
