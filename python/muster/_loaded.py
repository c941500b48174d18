"""A muster_model, and what is read from it once."""

import contextlib
import ctypes
import functools
import os
import weakref
from typing import Any

from ._data import FilePath
from ._errors import Error, InvalidError, IoError
from ._job import Job
from ._library import c_text, checked, declare
from ._model_file import ModelFile
from ._one_row import OneRowReader


class _ColumnInfo(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("kind", ctypes.c_char_p),
        ("takes_brackets", ctypes.c_bool),
        ("is_optional", ctypes.c_bool),
    )


class _OutputInfo(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("column", ctypes.c_char_p),
        ("is_probability", ctypes.c_bool),
    )


_HANDLE, _TEXT, _SIZE = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t
_open = checked("muster_model_open", _TEXT, ctypes.POINTER(_HANDLE))
_column_at = declare("muster_model_column_at", ctypes.POINTER(_ColumnInfo), _HANDLE, _SIZE)
_output_at = declare("muster_model_output_at", ctypes.POINTER(_OutputInfo), _HANDLE, _SIZE)
_find_column = declare("muster_model_find_column", ctypes.c_ssize_t, _HANDLE, _TEXT)
_command = checked("muster_model_command", _HANDLE, _TEXT, ctypes.POINTER(_HANDLE))
_free = declare("muster_model_free", None, _HANDLE)

ABSENT = object()  # In place of a row's key, for an optional column that the row lacks.


class Loaded:
    """Owns a muster_model. Each call holds a reference, so close() cannot free it too soon."""

    def __init__(self, run: FilePath) -> None:
        self.handle, self.file = _open_with_file(run)
        weakref.finalize(self, _free, self.handle).atexit = False  # Daemon threads may use it.
        self.columns: dict[str, str] = {}
        self.takes_brackets = False
        optional: set[str] = set()
        while info := _column_at(self.handle, len(self.columns)):
            self.columns[info.contents.name.decode()] = info.contents.kind.decode()
            self.takes_brackets = info.contents.takes_brackets
            if info.contents.is_optional:
                optional.add(info.contents.name.decode())
        self.outputs: list[str] = []
        self.predicted_columns: list[str] = []  # One for each output.
        while output := _output_at(self.handle, len(self.outputs)):
            self.outputs.append(output.contents.name.decode())
            self.predicted_columns.append(output.contents.column.decode())
        # The shape of one row's outputs in an array.
        self.row_shape = (len(self.outputs),) if len(self.outputs) > 1 else ()
        self.keys_in_order = functools.lru_cache(64)(
            functools.partial(_keys_in_order, self.handle, list(self.columns), optional)
        )
        self.column_named = functools.partial(_column_named, self.handle, list(self.columns))
        self.one_row = OneRowReader(self.column_named, self.columns)

    def job(self, command: str) -> Job:
        """A job that has this model as its RUN. Hold self until the job is freed."""
        return Job(command, functools.partial(_command, self.handle, command.encode()))


def _open_with_file(run: FilePath) -> tuple[ctypes.c_void_p, ModelFile]:
    """Tries again if the file was replaced meanwhile, so that the two are of one model."""
    name, handle = c_text(run), _HANDLE()
    while True:
        try:
            file = ModelFile(run)
        except OSError as cause:
            _open(name, handle)  # It says better what is wrong with the path.
            _free(handle)
            raise IoError(f"cannot open {os.fspath(run)}: {cause.strerror}") from cause
        if file.has_layers:
            with contextlib.suppress(Error):  # It fails again below, with the path in its message.
                _open(c_text(file.lasting_path()), handle)
                return handle, file
        _open(name, handle)
        if file.is_in_its_run():
            return handle, file
        _free(handle)


def _column_named(handle: ctypes.c_void_p, columns: list[str], name: str) -> str | None:
    """The model's column that a header would call `name`."""
    index: int = _find_column(handle, c_text(name))
    return columns[index] if index >= 0 else None


def _keys_in_order(
    handle: ctypes.c_void_p, columns: list[str], optional: set[str], keys: tuple[Any, ...]
) -> list[Any]:
    """The key of a row that stands for each of the model's columns, or ABSENT."""
    found: dict[int, Any] = {}
    for key in keys:
        index = _find_column(handle, c_text(str(key)))
        if index >= 0 and found.setdefault(index, key) != key:
            raise InvalidError(f"{found[index]!r} and {key!r} name the same column")
    if absent := [
        name for index, name in enumerate(columns) if index not in found and name not in optional
    ]:
        raise InvalidError(f"a row has no {', '.join(absent)}; give None for a missing value")
    return [found.get(index, ABSENT) for index in range(len(columns))]
