"""The row of a table that has only one, as a dict. Scoring that takes a few hundredths of the time
of a job, and gives the same bits. A row for which it might not is left to the job."""

import datetime
import functools
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_MOST_PLANS = 64
_NARROW_FLOAT = re.compile(r"[Ff]loat(16|32)|\b(half)?float\b")  # As the libraries write types.
_USUAL_TYPES = frozenset((int, float, bool, type(None), np.int64, np.float64, np.bool_))
_OTHER_TYPES = (str, np.integer, np.float32, datetime.date)


@dataclass(slots=True)
class OneRow:
    """What any library's table of one row holds."""

    names: tuple[Any, ...]  # Of the columns.
    index: tuple[Any, ...]  # The names of the levels of a pandas index.
    types: list[Any]  # The library's own.
    value_at: Callable[[int], Any]  # Gives the value of the column at that place.


def one_row_of(data: Any) -> OneRow | None:
    """Gives None for any other data."""
    pandas, polars, pyarrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if pandas and isinstance(data, pandas.DataFrame) and len(data) == 1:
        # The public ways to a row take twice as long, and cast numbers to one type, which rounds
        # ids. Should pandas drop this one, its frames go to a job again.
        if not hasattr(data, "_iter_column_arrays"):
            return None
        arrays = list(data._iter_column_arrays())
        names, index = tuple(data.columns.tolist()), tuple(data.index.names)
        return OneRow(names, index, [each.dtype for each in arrays], lambda at: arrays[at][0])
    if polars and isinstance(data, polars.DataFrame) and len(data) == 1:
        values = functools.cache(data.row)
        return OneRow(tuple(data.columns), (), data.dtypes, lambda at: values(0)[at])
    if pyarrow and isinstance(data, pyarrow.Table | pyarrow.RecordBatch) and len(data) == 1:
        schema, columns = data.schema, data.columns
        return OneRow(tuple(schema.names), (), schema.types, lambda at: columns[at][0].as_py())
    return None


@dataclass(slots=True)
class _Column:
    """A column of a table that the model reads."""

    place: int
    name: str  # The model's name for it.
    is_number: bool  # Whether that is its kind in the model.
    is_narrow: bool  # Whether its floats have 32 bits or fewer, and so fewer digits than Python's.


class OneRowReader:
    """Reads the tables whose columns and types it has learned from a job that succeeded. So the
    library checks the first of each shape, and warns of it as it does of any table."""

    def __init__(self, find_column: Callable[[str], str | None], kinds: dict[str, str]) -> None:
        self._find_column = find_column
        self._kinds = kinds
        self._plans: dict[tuple[Any, ...], tuple[list[Any], list[_Column]]] = {}

    def learn(self, row: OneRow) -> None:
        if any(level is not None and self._find_column(str(level)) for level in row.index):
            return
        columns = []
        for place, (given, kind) in enumerate(zip(row.names, row.types, strict=True)):
            if (name := self._find_column(str(given))) is not None:
                text = str(getattr(getattr(kind, "categories", None), "dtype", kind))
                if "time_unit='ns'" in text:  # polars would cut the time to microseconds.
                    return
                is_narrow = _NARROW_FLOAT.search(text) is not None
                columns.append(_Column(place, name, self._kinds[name] == "number", is_narrow))
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[row.names, row.index] = row.types, columns

    def read(self, row: OneRow) -> dict[str, Any] | None:
        """The row as Model.score() takes it, or None if a job must read it."""
        types, columns = self._plans.get((row.names, row.index), (None, []))
        if types != row.types:
            return None
        found = {}
        for column in columns:
            value = row.value_at(column.place)
            value = _narrowed(value) if column.is_narrow else value
            if type(value) is str:
                if column.is_number and "," in value:  # A job may take that for a decimal mark.
                    return None
            elif type(value) not in _USUAL_TYPES and not _is_plain(value):
                return None
            found[column.name] = value
        return found


def _narrowed(value: Any) -> Any:
    if isinstance(value, list | np.ndarray):
        return [_narrowed(part) for part in value]
    return np.float32(value) if isinstance(value, float | np.floating) else value


def _is_plain(value: Any) -> bool:
    """Whether a value or a list has the same text in a dict as in a table."""
    return all(
        type(part) in _USUAL_TYPES
        or (isinstance(part, _OTHER_TYPES) and not isinstance(part, np.timedelta64))
        or type(part).__name__ == "NAType"
        for part in (value if isinstance(value, list | np.ndarray) else [value])
    )
