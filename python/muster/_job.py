"""One muster_job: keywords become its options, and its events go to the log."""

import ctypes
import datetime
import functools
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import Any, Self, TypeAlias

from ._data import ArrowTable, Data, FilePath, Source, single_source, sources, stream_address
from ._errors import InvalidError
from ._library import COMMAND, c_text, checked, declare, interruptible

Scalar: TypeAlias = bool | int | float | FilePath | datetime.timedelta
Option: TypeAlias = Scalar | Iterable[Scalar] | Mapping[str, Scalar | Iterable[Scalar]] | None
Listener: TypeAlias = Callable[[str, dict[str, Any]], object]

_LOG = logging.getLogger("muster")
_PROGRAM = c_text(COMMAND)  # Jobs borrow it.


class _OptionInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_char_p) for name in ("name", "value", "group", "help"))


_HANDLE, _TEXT = ctypes.c_void_p, ctypes.c_char_p
CListener = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _TEXT, _TEXT)
_option_at = declare("muster_option_at", ctypes.POINTER(_OptionInfo), _TEXT, ctypes.c_size_t)
_create = checked("muster_job_create", _TEXT, ctypes.POINTER(_HANDLE))
_add = checked("muster_job_add", _HANDLE, _TEXT)
_add_table = checked("muster_job_add_table", _HANDLE, _TEXT, ctypes.c_void_p)
_set = checked("muster_job_set", _HANDLE, _TEXT, _TEXT)
_listen = declare("muster_job_listen", None, _HANDLE, CListener, ctypes.c_void_p)
_program = declare("muster_job_program", None, _HANDLE, _TEXT)
_run = checked("muster_job_run", _HANDLE)
_stop = declare("muster_job_stop", None, _HANDLE)
_result = declare("muster_job_result", _TEXT, _HANDLE)
_free = declare("muster_job_free", None, _HANDLE)


@functools.cache
def options_of(command: str) -> dict[str, _OptionInfo]:
    """A command's options, by their Python keywords."""
    found: list[_OptionInfo] = []
    while info := _option_at(command.encode(), len(found)):
        found.append(info.contents)
    return {info.name.decode().replace("-", "_"): info for info in found}


def _option_text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return f"{value // datetime.timedelta(milliseconds=1)}ms"
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _list_item(text: str) -> str:
    """One of several texts that commas will separate."""
    return f'"{text}"' if "," in text else text


def _pair_text(info: _OptionInfo, name: object, value: object) -> str:
    """One entry of a dict, for an option that takes NAME=VALUE or NAME=A,B."""
    if not info.value.endswith(b"=A,B"):
        return f"{name}={_option_text(value)}"
    values = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    return f"{name}=" + ",".join(_list_item(_option_text(item)) for item in values)


def option_texts(keyword: str, info: _OptionInfo, value: Option) -> list[str | None]:
    """What to set an option to, once for each item."""
    if value is None:
        return []
    if info.value is None:
        if value not in (True, False):
            raise InvalidError(f"{keyword} takes True or False, not {value!r}")
        return [None] if value else []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [_option_text(value)]
    if isinstance(value, Mapping) and b"may repeat" in info.help:
        return [_pair_text(info, name, each) for name, each in value.items()]
    items = [_option_text(item) for item in value]
    if info.value.startswith(b"N,"):
        return [",".join(items)]
    if not items and keyword in ("missing", "features"):
        return [""]  # For these an empty list is not the default, so C must hear of it.
    if info.value.startswith(b"A,"):
        return [_list_item(item) for item in items]
    if b"may repeat" in info.help:
        return list(items)
    raise InvalidError(f"{keyword} takes one value, not {value!r}")


class Job:
    """Owns a muster_job until its `with` block ends."""

    def __init__(self, command: str, create: Callable[[ctypes.c_void_p], None] | None = None):
        self.command = command
        self.warnings: list[str] = []  # About the data. They are given as events when it runs.
        self.given: dict[str, list[str]] = {}  # The texts that each keyword was set to.
        self.handle = _HANDLE()
        if create is None:
            _create(command.encode(), self.handle)
        else:
            create(self.handle)
        _program(self.handle, _PROGRAM)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        _free(self.handle)

    def add_path(self, path: FilePath) -> None:
        _add(self.handle, c_text(path))

    def add_data(self, data: Data, option: bytes | None = None) -> list[Source]:
        """Adds `data` as operands, or as the value of `option`. Gives its parts."""
        parts = sources(data, self.warnings.append)
        if option in (b"users", b"items"):
            parts = [single_source(parts, option.decode())]
        for content in (part.content for part in parts):
            if isinstance(content, ArrowTable):
                capsule = content.__arrow_c_stream__()
                _add_table(self.handle, option, stream_address(capsule))
            elif option is None:
                self.add_path(content)
            else:
                _set(self.handle, option, c_text(content))
        return parts

    def set_options(self, options: Mapping[str, Option]) -> None:
        known = options_of(self.command)
        for keyword, value in options.items():
            if keyword not in known:
                raise InvalidError(
                    f"{self.command} has no option {keyword}; see `muster {self.command} --help`"
                )
            for text in option_texts(keyword, known[keyword], value):
                _set(self.handle, known[keyword].name, None if text is None else c_text(text))
                self.given.setdefault(keyword, []).append(text or "")

    def run(self, on_event: Listener | None) -> dict[str, Any]:
        """Gives the result. An exception in `on_event` stops the job, and is raised here."""
        failures: list[BaseException] = []

        def listen(_: object, kind: bytes, text: bytes) -> None:
            try:
                fields = json.loads(text)
                log_event(kind.decode(), fields)
                if on_event is not None and not failures:
                    on_event(kind.decode(), fields)
            except BaseException as raised:
                failures.append(raised)
                _stop(self.handle)

        for warning in self.warnings:
            listen(None, b"warning", json.dumps({"text": warning}).encode())
        listener = CListener(listen)
        _listen(self.handle, listener, None)
        try:
            interruptible(lambda: _run(self.handle), lambda: _stop(self.handle))
        finally:
            if failures:
                raise failures.pop() from None
        result: dict[str, Any] = json.loads(_result(self.handle))
        return result


def log_event(kind: str, fields: dict[str, Any]) -> None:
    if kind in ("note", "warning"):
        _LOG.log(logging.INFO if kind == "note" else logging.WARNING, "%s", fields["text"])
    elif kind == "epoch":
        _LOG.info("%s", ", ".join(f"{name} {value}" for name, value in fields.items()))
    elif kind == "columns":
        for column in fields["columns"]:
            reason = f" ({column['reason']})" if column.get("reason") else ""
            level = logging.WARNING if column.get("check") else logging.INFO
            _LOG.log(level, "column %s: %s%s", column["name"], column["kind"], reason)
