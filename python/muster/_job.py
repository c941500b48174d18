"""One muster_job: keywords become its options, and its events go to the log."""

import ctypes
import json
import logging
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, Self

from ._data import ArrowTable, Data, FilePath, Source, single_source, sources, stream_address
from ._errors import Error
from ._keywords import option_texts, options_of, refuse_unknown
from ._library import COMMAND, c_text, checked, declare, interruptible
from ._options import Listener
from ._progress import Progress
from ._spelling import respell

_LOG = logging.getLogger("muster")
_PROGRAM = c_text(COMMAND)  # Jobs borrow it.

_HANDLE, _TEXT = ctypes.c_void_p, ctypes.c_char_p
CListener = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _TEXT, _TEXT)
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


class Job:
    """Owns a muster_job until its `with` block ends. Its messages and the errors that leave that
    block speak of keywords, and not of flags."""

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
        if isinstance(raised, Error) and raised.args:
            raised.args = (self._respell(str(raised)),)

    def _respell(self, text: str) -> str:
        """Other commands give advice on how to train, so the flags of that one count too."""
        return respell(text, options_of("train") | options_of(self.command), self.given)

    def _respell_event(self, fields: dict[str, Any]) -> None:
        for holder in (fields, *fields.get("columns", ())):
            for key in ("text", "reason"):
                if holder.get(key):
                    holder[key] = self._respell(holder[key])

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

    def set_options(self, options: Mapping[str, object]) -> None:
        known = options_of(self.command)
        call = {"eval": "evaluate", "join": "join_tables"}.get(self.command, self.command)
        refuse_unknown(call, options, [*known, "progress", "on_event"])
        for keyword, value in options.items():
            for text in option_texts(keyword, known[keyword], value):
                name = known[keyword].name.encode()
                _set(self.handle, name, None if text is None else c_text(text))
                self.given.setdefault(keyword, []).append(text or "")

    def stop(self) -> None:
        """Asks the job to end soon. Any thread may call it, until the `with` block ends."""
        _stop(self.handle)

    def run(self, on_event: Listener | None, progress: bool | None = False) -> dict[str, Any]:
        """Gives the result. An exception in `on_event` stops the job, and is raised here."""
        failures: list[BaseException] = []
        shown = Progress(progress, is_training=self.command == "train")

        def listen(_: object, kind: bytes, text: bytes) -> None:
            try:
                fields = json.loads(text)
                self._respell_event(fields)
                if kind != b"progress" or on_event is not None:
                    shown.make_room()
                log_event(kind.decode(), fields)
                if on_event is not None and not failures:
                    on_event(kind.decode(), fields)
                shown.update(kind.decode(), fields)
            except BaseException as raised:
                failures.append(raised)
                self.stop()

        for warning in self.warnings:
            listen(None, b"warning", json.dumps({"text": warning}).encode())
        listener = CListener(listen)
        _listen(self.handle, listener, None)
        result: dict[str, Any] = {}
        try:
            interruptible(lambda: _run(self.handle), self.stop)
            result.update(json.loads(_result(self.handle)))
        finally:
            shown.close(result)
            if failures:
                raise failures.pop() from None
        return result


def log_event(kind: str, fields: dict[str, Any]) -> None:
    if kind in ("note", "warning"):
        _LOG.log(logging.INFO if kind == "note" else logging.WARNING, "%s", fields["text"])
    elif kind in ("epoch", "file") and _LOG.isEnabledFor(logging.INFO):
        _LOG.info("%s", ", ".join(f"{name} {value}" for name, value in fields.items()))
    elif kind == "columns":
        for column in fields["columns"]:
            reason = f" ({column['reason']})" if column.get("reason") else ""
            level = logging.WARNING if column.get("check") else logging.INFO
            _LOG.log(level, "column %s: %s%s", column["name"], column["kind"], reason)
