"""scikit-learn's X, y and sample_weight as the columns of an Arrow table, and results as frames of
X's library. Importing this needs scikit-learn and pyarrow."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
from numpy.typing import NDArray
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_array, column_or_1d

from ._cells import value_text
from ._column_warnings import folded
from ._data import ArrowTable
from ._errors import InvalidError
from ._pandas import to_array, to_table

# What src/cell/cell.c reads as a missing value.
_MISSING_WORDS = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "\\n")


def is_pandas(samples: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(samples, pandas.DataFrame)


def checked_samples(samples: Any, estimator: Any) -> Any:
    """X as a frame or an array of two dimensions, with its cells as they were."""
    if is_pandas(samples):
        return samples
    if isinstance(samples, ArrowTable) and hasattr(samples, "schema"):
        return samples if hasattr(samples, "shape") else pyarrow.table(samples)
    if hasattr(samples, "collect"):
        raise TypeError(f"X is a {type(samples).__name__}; call its collect() first")
    if isinstance(samples, str) or hasattr(samples, "__fspath__"):
        raise TypeError("X is a frame or an array; muster.train() and muster.Model take paths")
    if hasattr(samples, "toarray"):
        raise TypeError(
            "X is sparse, which is not supported. Muster needs no one-hot encoding: give it the "
            "categories themselves, as text or numbers"
        )
    if isinstance(samples, Mapping):
        raise TypeError("X is a frame or an array; the estimator's model_.score() takes a dict")
    return check_array(samples, dtype=None, ensure_all_finite=False, estimator=estimator)


def has_columns(samples: Any, names: list[str]) -> bool:
    """Whether X is a frame of just these columns, which a Model can read as it is."""
    if is_pandas(samples):
        return bool(list(samples.index.names) == [None] and samples.columns.tolist() == names)
    if isinstance(samples, pyarrow.Table):
        return bool(samples.column_names == names)
    polars = sys.modules.get("polars")
    return bool(polars and isinstance(samples, polars.DataFrame) and samples.columns == names)


def samples_table(samples: Any, names: list[str]) -> Any:
    """Checked samples under `names`, by place. As in all of scikit-learn, an index is not read."""
    if is_pandas(samples):
        columns = to_table(samples, levels=[]).columns
    elif isinstance(samples, np.ndarray):
        cells = samples.astype(str) if samples.dtype.kind == "S" else np.asarray(samples)
        columns = [to_array(column) for column in cells.T]
    else:
        columns = pyarrow.table(samples).columns
    return pyarrow.table(columns, names=names)


def library_of(samples: Any) -> str:
    """The library of X. An array counts as pandas, where that is installed."""
    module = type(samples).__module__.partition(".")[0]
    if module in ("polars", "pyarrow"):
        return module
    return "pandas" if importlib.util.find_spec("pandas") else "pyarrow"


def _as_ids(ids: Any, kind: Any) -> Any:
    """The model keeps ids as text. If `kind` is a type of number they become numbers again, unless
    that would fail or change one: a side table may have had ids such as "a7" or "007"."""
    kind, types = getattr(kind, "value_type", kind), pyarrow.types
    with contextlib.suppress(pyarrow.ArrowException):
        if not (types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)):
            return ids.cast(pyarrow.string())
        padded = pyarrow.compute.match_substring_regex(ids.cast(pyarrow.string()), r"^-?0\d")
        return ids if padded.true_count else ids.cast(kind)
    return ids


def frame_of(columns: Mapping[str, Any], id_types: Mapping[str, Any], library: str) -> Any:
    """A frame of `library`, in which the columns of `id_types` have those types if they can."""
    arrays = {name: to_array(values) for name, values in columns.items()}
    for name in id_types.keys() & arrays.keys():
        arrays[name] = _as_ids(arrays[name], id_types[name])
    table = pyarrow.table(arrays)
    if library == "polars":
        return importlib.import_module("polars").from_arrow(table)
    return table.to_pandas() if library == "pandas" else table


def unused_name(wanted: str, taken: Iterable[str]) -> str:
    """`wanted`, with a number after it if the library would take it for one of `taken`."""
    used = {folded(name) for name in taken}
    names = (f"{wanted}_{number}" if number > 1 else wanted for number in range(1, len(used) + 2))
    return next(name for name in names if folded(name) not in used)


def names_of(y: Any, count: int, usual: str) -> list[str]:
    """What to call the `count` columns of y: their own names, or else `usual` and a number."""
    own = getattr(y, "column_names", getattr(y, "columns", [getattr(y, "name", None)]))
    if len(own) == count and all(isinstance(name, str) and folded(name) for name in own):
        return list(own)
    return [usual] if count == 1 else [f"{usual}{at}" for at in range(count)]


def _is_missing(value: object) -> bool:
    return not isinstance(value, str) and value_text(value) == ""


def checked_y(y: Any, rows: int, estimator: Any, dtype: Any = None) -> NDArray[Any]:
    """y as an array of one dimension, or of two if it has several columns. Only there may a value
    be missing, which means that it was not observed."""
    if y is None:
        name = type(estimator).__name__
        raise InvalidError(f"{name} requires y to be passed, but the target y is None")
    if isinstance(y, str):
        raise InvalidError(f"y holds the values to predict, as in frame[{y!r}], and not their name")
    y = y if is_pandas(y) else np.asarray(y)  # scikit-learn makes NaN of a frame's pandas.NA.
    has_several = y.ndim == 2 and y.shape[1] > 1
    if not has_several and np.asarray(y).dtype == object and any(map(_is_missing, np.ravel(y))):
        raise InvalidError("y has a missing value; leave those rows out")
    found: NDArray[Any] = check_array(
        y,
        ensure_2d=False,
        dtype=np.float64 if has_several else dtype,
        ensure_all_finite="allow-nan" if has_several else True,
        input_name="y",
    )
    if len(found) != rows:
        raise InvalidError(f"X has {rows} samples, and y has {len(found)}")
    return found if has_several else column_or_1d(found, warn=True)


def checked_weights(weights: Any, rows: int) -> NDArray[np.float64]:
    if np.isscalar(weights):
        weights = np.full(rows, weights)
    found: NDArray[np.float64] = check_array(
        weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if found.shape != (rows,):
        raise InvalidError(f"sample_weight has the shape {found.shape}, and X has {rows} samples")
    if (found < 0).any() or not found.any():
        raise InvalidError("sample_weight must have no negative weight, and not be all zero")
    return found


@dataclass
class Classes:
    """The classes of y, and how they are written in a table."""

    values: NDArray[Any]  # The two classes, or for several labels the numbers of their columns.
    is_multilabel: bool = False
    # The positive class as text, unless it is written 1. The model keeps it, so that `eval` reads
    # the labels as the caller has them.
    positives: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, y: NDArray[Any], missing: list[str]) -> "Classes":
        """`missing` has the texts that the caller has declared as missing values."""
        if y.ndim == 2:
            return cls(np.arange(y.shape[1]), is_multilabel=True)
        kind = type_of_target(y, input_name="y", raise_unknown=True)
        if kind == "continuous":
            raise InvalidError(
                "Unknown label type: continuous. Use muster.Regressor for a number, or "
                "muster.train(label=) for labels that are probabilities"
            )
        values = np.unique(y)
        if len(values) == 1:
            raise InvalidError(f"y has only one class, {values.tolist()[0]!r}, and needs two")
        if len(values) > 2:
            raise InvalidError(
                f"Only binary classification is supported, and y has {len(values)} classes; "
                "sklearn.multiclass.OneVsRestClassifier(muster.Classifier()) takes more"
            )
        text = str(values[1])
        is_missing = text.strip().lower() in (*_MISSING_WORDS, *map(str.lower, missing))
        is_usual = values.tolist() in ([0, 1], [-1, 1])
        can_be_named = text.isprintable() and '"' not in text and not is_missing
        return cls(values, positives=[text] if can_be_named and not is_usual else [])

    def columns(self, y: NDArray[Any]) -> list[Any]:
        if self.is_multilabel:
            if y.shape[1:] != self.values.shape or not np.isin(y[y == y], (0, 1)).all():
                raise InvalidError(
                    f"with several labels, y has {len(self.values)} columns of 0, 1, or NaN where "
                    "the label was not observed"
                )
            return [pyarrow.array(column) for column in y.T]
        if y.ndim != 1 or not np.isin(y, self.values).all():
            raise InvalidError(f"y_val has classes other than those of y, {self.values.tolist()}")
        is_positive = pyarrow.array((y == self.values[1]).astype(np.int8))
        if not self.positives:
            return [is_positive]
        # The library ignores letter case and more, so the other class's own text might match too.
        return [pyarrow.array([f"not {self.positives[0]}", self.positives[0]]).take(is_positive)]
