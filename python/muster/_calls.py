"""What the runtime's wrappers share: handles, flags, bytes, and Ctrl-C during a wait in C."""

import contextlib
import ctypes
import datetime
import json
import math
import threading
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidError
from ._job import CListener, log_event
from ._keywords import option_texts, options_of, refuse_unknown
from ._library import CError, c_text, declare, failure
from ._spelling import errors_respelled

Buffer: TypeAlias = bytes | bytearray | memoryview | NDArray[Any]
Seconds: TypeAlias = float | datetime.timedelta | None

POINTER: TypeAlias = ctypes.c_void_p
TEXT, SIZE, U64 = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
_MAX_MS = 2**53


class CBytes(ctypes.Structure):
    """A muster_bytes."""

    _fields_ = (("data", POINTER), ("size", SIZE))


_free_bytes = declare("muster_bytes_free", None, ctypes.POINTER(CBytes))


def take_bytes(owned: CBytes) -> bytes:
    """Copies the C library's block, and frees it."""
    try:
        return ctypes.string_at(owned.data, owned.size)
    finally:
        _free_bytes(owned)


def take_array(owned: CBytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array over the C library's own block, which is freed with its last view."""
    block = (ctypes.c_char * owned.size).from_address(owned.data)
    weakref.finalize(block, _free_bytes, CBytes(owned.data, owned.size)).atexit = False
    return np.frombuffer(block, dtype)


def as_pointer(data: Buffer) -> tuple[Any, int]:
    """A pointer that keeps `data` alive, and its size. Only what is not contiguous is copied."""
    if type(data) is bytes:
        return data, len(data)
    if isinstance(data, np.ndarray):
        if data.dtype.hasobject:
            raise InvalidError("an array of Python objects holds addresses, and cannot be sent")
        array = np.ascontiguousarray(data)
    elif isinstance(data, str):
        raise TypeError("expected bytes or an array, not str: encode it first")
    else:
        view = memoryview(data)
        array = np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)
    return array.ctypes.data_as(POINTER), array.nbytes


def unsigned(value: int, what: str, bits: int = 64) -> int:
    """Refuses a number that does not fit in `bits`, which ctypes would silently wrap."""
    if not 0 <= value < 1 << bits:
        raise InvalidError(f"{what} must be from 0 to 2**{bits} - 1, not {value}")
    return int(value) if isinstance(value, np.integer) else value


def milliseconds(timeout: Seconds) -> int:
    """A timeout as C takes it, where 0 stands for the default."""
    if timeout is None:
        return 0
    seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
    if not seconds >= 0:
        raise InvalidError(f"a timeout cannot be {timeout}")
    return max(1, math.ceil(min(seconds * 1000, _MAX_MS)))


_raised: list[BaseException] = []  # What signal handlers have raised during a wait in C.


def _run_signal_handlers() -> Generator[bool, object, None]:
    """Python runs its handlers whenever the main thread runs Python, so C resumes this while it
    waits. A generator is inside its `try` from its first instruction, which a function is not."""
    while True:
        try:
            while True:
                yield bool(_raised)
        except GeneratorExit:
            return
        except BaseException as raised:
            _raised.append(raised)


_handlers = _run_signal_handlers()
next(_handlers)


def raise_interruption() -> None:
    """On the main thread, raises what a signal handler raised during a wait in C."""
    if _raised and threading.current_thread() is threading.main_thread():
        first = _raised[0]
        _raised.clear()
        raise first


def checked_wait(name: str, *arguments: Any) -> Callable[..., None]:
    """As _library.checked(), for a function that may wait. If a signal handler raises meanwhile, as
    that of Ctrl-C does, the run or bridge is stopped, and the call raises that exception."""
    function = declare(name, ctypes.c_int, *arguments, ctypes.POINTER(CError))

    def call(*values: Any) -> None:
        error = CError()
        status = function(*values, error)
        if _raised:
            raise_interruption()
        if status:
            raise failure(status, error)

    return call


_Interrupt = ctypes.CFUNCTYPE(ctypes.c_bool, POINTER)
_LISTENER = CListener(lambda _, kind, text: log_event(kind.decode(), json.loads(text)))
_INTERRUPT = _Interrupt(_handlers.send)


class COptions(ctypes.Structure):
    """A muster_run_options."""

    _fields_ = (
        ("size", SIZE),
        ("flags", ctypes.POINTER(TEXT)),
        ("listener", CListener),
        ("interrupt", _Interrupt),
        ("user", POINTER),
    )


@contextlib.contextmanager
def options(
    keywords: Mapping[str, object], *commands: str, logs: bool = True
) -> Iterator[COptions]:
    """The keywords are flags of these commands. An error in the block names them as keywords, and
    other flags as flags, since a launcher's command may have given those."""
    known = {key: info for command in commands for key, info in options_of(command).items()}
    refuse_unknown("join", keywords, known)
    flags: list[bytes] = []
    for keyword, value in keywords.items():
        name = known[keyword].name
        for text in option_texts(keyword, known[keyword], value):
            flags.append(c_text(name if text is None else f"{name}={text}"))
    listed = (TEXT * (len(flags) + 1))(*flags)
    listener = _LISTENER if logs else CListener()
    with errors_respelled({key: known[key] for key in keywords if keywords[key] is not None}):
        yield COptions(ctypes.sizeof(COptions), listed, listener, _INTERRUPT)
