"""Named arrays between two parties' programs."""

import ctypes
import threading
import weakref
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _calls
from ._calls import POINTER, SIZE, TEXT, U64, CBytes, Seconds, checked_wait, unsigned
from ._data import FilePath
from ._errors import InvalidError, StoppedError
from ._library import c_text, declare
from ._options import Duration

_MAX_AXES = 8
_TYPES = [np.dtype(code) for code in "fdebhiqBHIQ?"]  # In the order of C's enum.


class _CTensor(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int),
        ("axes", SIZE),
        ("shape", U64 * _MAX_AXES),
        ("bytes", CBytes),
    )


_TENSOR = ctypes.POINTER(_CTensor)
_open = checked_wait("muster_bridge_open", ctypes.POINTER(_calls.COptions), ctypes.POINTER(POINTER))
_send = checked_wait("muster_bridge_send", POINTER, TEXT, U64, _TENSOR)
_receive = checked_wait("muster_bridge_receive", POINTER, TEXT, U64, U64, _TENSOR)
_finish = checked_wait("muster_bridge_finish", POINTER)
_stop = declare("muster_bridge_stop", None, POINTER)
_free = declare("muster_bridge_free", None, POINTER)


class Bridge:
    """The link to the other party: one side listens, and the other connects. LostError says that
    the other was restarted, and the bridge is then as new. As a context manager it finishes and
    closes the link. Calls from several threads take turns."""

    def __init__(
        self,
        *,
        key: FilePath,
        listen: str | None = None,
        connect: str | None = None,
        compress: bool = False,
        timeout: Duration | None = None,
        start_timeout: Duration | None = None,
    ) -> None:
        flags: dict[str, object] = {"key": key, "listen": listen, "connect": connect}
        flags |= {"compress": compress, "timeout": timeout, "start_timeout": start_timeout}
        self._handle = POINTER()
        with _calls.options(flags, "join") as options:
            _open(options, self._handle)
        self._free = weakref.finalize(self, _free, self._handle.value)
        self._free.atexit = False  # Another thread may still be in a call.
        self._call_lock = threading.RLock()
        self._is_in_call = False
        self._close_lock = threading.RLock()

    def _refuse_reentry(self) -> None:
        """Refuses a call from a signal handler during another. The caller holds the call lock."""
        if self._is_in_call:
            raise InvalidError(
                "this thread is already in a call; from a signal handler, only a stop is allowed"
            )

    def _call(self, function: Any, *arguments: object) -> None:
        with self._call_lock:
            self._refuse_reentry()
            try:
                self._is_in_call = True
                if not self._free.alive:
                    raise InvalidError("this bridge is closed")
                function(self._handle, *arguments)
            finally:
                self._is_in_call = False

    def send(self, name: str, step: int, tensor: ArrayLike) -> None:
        """Sends an array, which the other party receives by the same name and step."""
        array = np.asarray(tensor)
        dtype = array.dtype.newbyteorder("=")
        if dtype not in _TYPES or array.ndim > _MAX_AXES:
            raise InvalidError(
                f"a tensor is of real numbers or booleans, with at most {_MAX_AXES} axes; "
                f'"{name}" is of {array.dtype}, with {array.ndim}'
            )
        array = np.asarray(array, dtype, order="C")
        data = CBytes(array.ctypes.data, array.nbytes)
        packed = _CTensor(_TYPES.index(dtype), array.ndim, array.shape, data)
        self._call(_send, c_text(name), unsigned(step, "a step"), packed)

    def receive(self, name: str, step: int, timeout: Seconds = None) -> NDArray[Any]:
        """Waits for that tensor, and keeps any others that come first."""
        got, timeout_ms = _CTensor(), _calls.milliseconds(timeout)
        self._call(_receive, c_text(name), unsigned(step, "a step"), timeout_ms, got)
        return _calls.take_array(got.bytes, _TYPES[got.type]).reshape(got.shape[: got.axes])

    def finish(self) -> None:
        """Waits until the other party has finished too, and closes."""
        self._call(_finish)
        self.close()

    def stop(self) -> None:
        """Ends any wait with StoppedError. Safe from any thread or signal handler."""
        with self._close_lock:
            if self._free.alive:
                _stop(self._handle)

    def close(self) -> None:
        """Without an earlier finish or stop, tells the other party that this one failed."""
        if not self._call_lock.acquire(blocking=False):
            self.stop()
            self._call_lock.acquire()
        try:
            self._refuse_reentry()
            with self._close_lock:
                self._free()
        finally:
            self._call_lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        try:
            if raised is None and self._free.alive:
                self.finish()
            elif isinstance(raised, KeyboardInterrupt | StoppedError):
                self.stop()
        finally:
            self.close()
