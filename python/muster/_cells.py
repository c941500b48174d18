"""Python values as the text of cells."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

import numpy as np

from ._errors import InvalidError

_PLAIN_TYPES = (int, float, bool, type(None))
_AS_PYTHON: dict[type, type] = {np.int64: int, np.float64: float}


def is_list(value: object) -> TypeGuard[Iterable[Any]]:
    """Whether `value` holds the several values of one cell: a list, a set, an array."""
    return (
        isinstance(value, Iterable)
        and not isinstance(value, str | bytes | Mapping)
        and getattr(value, "ndim", 1) > 0
    )


def value_text(value: Any) -> str:
    """One value as a CSV file would hold it. None, NaN and their like are the empty cell, which is
    missing whatever the option `missing` says."""
    if isinstance(value, str):
        return value
    if value is None or type(value).__name__ == "NAType":  # pandas.NA cannot be compared.
        return ""
    text = value.decode() if isinstance(value, bytes) else str(value)
    return "" if text in ("nan", "NaN", "NaT") and value != value else text


def cell_text(value: Any, takes_brackets: bool) -> str:
    """A value or a list of values, written as src/input/arrow_column.c writes those of a table."""
    if isinstance(value, str):
        return value
    if type(value) in _PLAIN_TYPES:
        return value_text(value)
    if type(value) in _AS_PYTHON:  # The text is the same, and Python's is quicker to make.
        return value_text(_AS_PYTHON[type(value)](value))
    value = _from_arrow(value)
    parts = [_from_arrow(part) for part in value] if is_list(value) else [value]
    for part in parts:
        if is_list(part) or isinstance(part, Mapping):
            raise InvalidError(f"a cell holds a value or a flat list, not {value!r:.80}")
    texts = [value_text(part) for part in parts]
    if not is_list(value):
        return texts[0]
    if takes_brackets and texts:
        escaped = (text.replace("\\", "\\\\").replace('"', '\\"') for text in texts)
        return '["' + '","'.join(escaped) + '"]'
    for text in texts:
        if "|" in text:
            raise InvalidError(f"the value {text!r} holds a bar, which would split it in two")
    return "|".join(texts)


def _from_arrow(value: Any) -> Any:
    """The Python value of a pyarrow scalar. Any other value stays as it is."""
    return value.as_py() if hasattr(value, "as_py") else value
