"""Turns what a caller gives as data into paths and Arrow streams."""

import ctypes
import importlib
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

from ._errors import InvalidError


@runtime_checkable
class ArrowTable(Protocol):
    """A pandas, polars or pyarrow table, or anything else that gives an Arrow C stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


FilePath: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = FilePath | ArrowTable | Sequence[FilePath | ArrowTable]

# A prototype of our own, since other packages set the types of ctypes.pythonapi's.
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def stream_address(capsule: object) -> int:
    """The ArrowArrayStream in a capsule, which must outlive the address's use."""
    return int(_capsule_pointer(capsule, b"arrow_array_stream"))


@dataclass
class Source:
    """One part of the data."""

    content: FilePath | ArrowTable  # A path is that of delimited text.
    index: list[str] = field(default_factory=list)  # Columns that pandas held as an index.
    lost_index: list[str] = field(default_factory=list)  # Those that it saved without values.


def sources(data: Data, warn: Callable[[str], None]) -> list[Source]:
    """The parts of `data`, in order."""
    parts = data if isinstance(data, list | tuple) else [data]
    if not parts:
        raise InvalidError("the list of data is empty")
    paths = [Path(part) for part in parts if isinstance(part, str | os.PathLike)]
    levels = zip(*(path.parts for path in paths), strict=False)
    common = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    listed = [(part, _parquet_files(part, common, warn)) for part in parts]
    found: list[Source] = []
    for is_parquet, neighbours in itertools.groupby(listed, lambda pair: bool(pair[1])):
        if is_parquet:
            require_pyarrow("Parquet")
            from ._parquet import to_streams

            files = [file for _, files in neighbours for file in files]
            found += map(_from_arrow, to_streams(files, warn))
        else:
            found += (_source(part) for part, _ in neighbours)
    return found


def single_source(parts: list[Source], keyword: str) -> Source:
    """The parts as one, for a keyword that takes one table. Parquet may come in many files."""
    if len(parts) == 1:
        return parts[0]
    if not all(isinstance(part.content, ArrowTable) for part in parts):
        raise InvalidError(f"{keyword} takes one path or table; name the folder of several files")
    require_pyarrow("several tables as one")
    import pyarrow

    tables = [pyarrow.table(part.content) for part in parts]
    try:
        return Source(pyarrow.concat_tables(tables, promote_options="permissive"))
    except pyarrow.ArrowException as cause:
        raise InvalidError(f"the tables of {keyword} do not fit together: {cause}") from cause


def _source(part: object) -> Source:
    """A part that is not Parquet."""
    if isinstance(part, str | os.PathLike):
        return Source(part)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(part, pandas.DataFrame):
        require_pyarrow("a pandas DataFrame")
        from ._pandas import index_levels, to_table

        levels = index_levels(part)
        return Source(to_table(part, levels), index=[str(level.name) for level in levels])
    if isinstance(part, ArrowTable):
        return _from_arrow(part)
    raise TypeError(
        f"data must be a path, or a pandas, polars or pyarrow table, not {type(part).__name__}"
        + ("; call its collect() first" if hasattr(part, "collect") else "")
    )


def require_pyarrow(purpose: str) -> None:
    try:
        importlib.import_module("pyarrow")
    except ImportError as cause:
        raise ImportError(f"reading {purpose} needs pyarrow: pip install pyarrow") from cause


def _from_arrow(table: ArrowTable) -> Source:
    """A pyarrow table that came from pandas lists the levels of its index. One that counts up is
    listed as a range, and has no column. It also lists the Categoricals, of which Parquet gives
    back only those of text as dictionaries."""
    metadata = getattr(getattr(table, "schema", None), "pandas_metadata", None) or {}
    levels = metadata.get("index_columns", [])
    columns = metadata.get("columns", [])
    categoricals = {each["field_name"] for each in columns if each["pandas_type"] == "categorical"}
    if categoricals:
        from ._pandas import with_dictionaries

        table = with_dictionaries(table, categoricals)
    return Source(
        table,
        index=[
            level
            for level in levels
            if isinstance(level, str) and not level.startswith("__index_level_")
        ],
        lost_index=[
            str(level["name"])
            for level in levels
            if isinstance(level, dict) and level["name"] is not None
        ],
    )


def _parquet_files(
    part: object, common: int, warn: Callable[[str], None]
) -> list[tuple[Path, list[str]]]:
    """The Parquet files that `part` is or holds, in order of name, each with the partition folders
    that count. All the paths in the data have their first `common` parts in common."""
    if not isinstance(part, str | os.PathLike):
        return []
    root = Path(part)
    start = len(root.parts if root.is_dir() else root.parent.parts)
    while start > 0 and _is_partition(root.parts[start - 1]):
        start -= 1
    return [
        (file, list(filter(_is_partition, file.parts[min(start, common) : -1])))
        for file in _list_parquet(root, warn)
    ]


def _is_partition(folder: str) -> bool:
    return folder.find("=") > 0


def _list_parquet(root: Path, warn: Callable[[str], None]) -> list[Path]:
    """There are none in text data."""
    if not root.is_dir():
        return [root] if root.suffix.lower() == ".parquet" and root.exists() else []
    files: list[Path] = []
    others: list[Path] = []
    for folder, inner, names in os.walk(root, onerror=lambda cause: others.append(cause.filename)):
        inner[:] = _visible(inner) + [n for n in inner if n[0] == "_" and _is_partition(n)]
        others.extend(link for name in inner if (link := Path(folder, name)).is_symlink())
        for name in _visible(names):
            (files if name.endswith(".parquet") else others).append(Path(folder, name))
    if files and others:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        warn(
            f"left out {min(map(str, others))}{more}: in a directory of Parquet, only files named "
            "*.parquet are read, and no links to folders or unreadable folders"
        )
    return sorted(files, key=str)


def _visible(names: Iterable[str]) -> list[str]:
    """Leaves out hidden files, and markers like _SUCCESS."""
    return [name for name in names if name[0] not in "._"]
