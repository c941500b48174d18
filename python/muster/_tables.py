"""Turns what a caller gives as data into paths and Arrow streams."""

import ctypes
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

from ._errors import InvalidError


@runtime_checkable
class Table(Protocol):
    """A pandas, polars or pyarrow table, or anything else that gives an Arrow C stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


FilePath: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = FilePath | Table | Sequence[FilePath | Table]

# A prototype of our own, since other packages set the types of ctypes.pythonapi's.
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def stream_address(capsule: object) -> int:
    """The ArrowArrayStream in a capsule, which must outlive the address's use."""
    return int(_capsule_pointer(capsule, b"arrow_array_stream"))


def sources(data: Data) -> list[FilePath | Table]:
    """The parts of `data`: paths of delimited text, and tables."""
    parts = data if isinstance(data, list | tuple) else [data]
    if not parts:
        raise InvalidError("the list of data is empty")
    return [_source(part) for part in parts]


def _source(part: object) -> FilePath | Table:
    if isinstance(part, str | os.PathLike):
        files = _parquet_files(Path(part))
        return _from_parquet(Path(part), files) if files else part
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(part, pandas.DataFrame):
        return _from_pandas(part)
    if isinstance(part, Table):
        return part
    raise TypeError(
        f"data must be a path, or a pandas, polars or pyarrow table, not {type(part).__name__}"
        + ("; call its collect() first" if hasattr(part, "collect") else "")
    )


def _pyarrow(purpose: str) -> Any:
    try:
        import pyarrow
    except ImportError as cause:
        raise ImportError(f"reading {purpose} needs pyarrow: pip install pyarrow") from cause
    return pyarrow


def _parquet_files(path: Path) -> list[str]:
    if not path.is_dir():
        return [str(path)] if path.suffix.lower() == ".parquet" and path.exists() else []
    return sorted(
        str(file)
        for file in path.rglob("*.parquet")
        if file.is_file() and not any(name[0] in "._" for name in file.relative_to(path).parts)
    )


def _from_parquet(path: Path, files: list[str]) -> Table:
    """Streams the files in order. Folders below `path` like day=3 give columns."""
    pyarrow = _pyarrow("Parquet")
    from pyarrow import dataset

    folders = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
    try:
        found = dataset.dataset(files, format="parquet", **folders)
        reader: Table = found.scanner(batch_readahead=1, fragment_readahead=1).to_reader()
    except (pyarrow.ArrowException, OSError) as cause:
        raise InvalidError(f"cannot read {path} as Parquet: {cause}") from cause
    return reader


def _from_pandas(frame: Any) -> Table:
    """The columns that to_csv() would name. pandas' own stream fails on a column of mixed types,
    even an ignored one, and drops a named index that happens to count up."""
    pyarrow = _pyarrow("a pandas DataFrame")
    levels = [at for at, name in enumerate(frame.index.names) if name is not None]
    columns = [frame.index.get_level_values(at) for at in levels]
    columns += [column for _, column in frame.items()]
    table: Table = pyarrow.table(
        [_from_series(pyarrow, column) for column in columns],
        names=[str(column.name) for column in columns],
    )
    return table


def _from_series(pyarrow: Any, column: Any) -> Any:
    """Values that Arrow or Muster has no type for, such as periods and intervals, become text."""
    try:
        array = pyarrow.array(column, from_pandas=True)
        kind = array.type.value_type if pyarrow.types.is_dictionary(array.type) else array.type
        if not isinstance(kind, pyarrow.BaseExtensionType) and not pyarrow.types.is_duration(kind):
            return array
    except (pyarrow.ArrowException, OverflowError):
        pass
    return pyarrow.array([cell_text(value) for value in column], pyarrow.string())


def cell_text(value: object) -> str:
    """A Python value as a CSV file would hold it. Muster reads "nan" and "<NA>" as missing."""
    if isinstance(value, str):
        return value
    if type(value) in (int, float):
        return str(value)
    if value is None or type(value).__name__ == "NaTType":
        return ""
    if isinstance(value, list | tuple | set | frozenset) or getattr(value, "ndim", 0) == 1:
        parts = [cell_text(part) for part in value]  # type: ignore[attr-defined]
        for part in parts:
            if "|" in part:
                raise InvalidError(f"the value {part!r} holds a bar, which would split it in two")
        return "|".join(parts)
    return value.decode() if isinstance(value, bytes) else str(value)
