"""The file that a Model was read from, which holds more than scoring keeps in memory."""

import contextlib
import os
import shutil
import weakref
from pathlib import Path

from ._data import FilePath
from ._errors import InvalidError, IoError

FILE_NAME = "model.safetensors"
_START_BYTES = 64  # They hold the checksum of the rest, and so tell one model from another.


def _open(run: str) -> int:
    path = os.path.join(run, FILE_NAME) if os.path.isdir(run) else run
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


class ModelFile:
    """Keeps the file open, so that it lasts when training replaces it or its run is removed."""

    def __init__(self, run: FilePath) -> None:
        self._run = os.fsdecode(run)
        self._descriptor = _open(self._run)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._start = os.pread(self._descriptor, _START_BYTES, 0)

    def is_in_its_run(self) -> bool:
        """Whether the path that it was opened by still leads to this model."""
        with contextlib.suppress(OSError), open(_open(self._run), "rb") as current:
            return current.read(_START_BYTES) == self._start
        return False

    def path(self) -> str:
        """Where the model is now. That is its own path if it can be, since messages show it."""
        return self._run if self.is_in_its_run() else self.lasting_path()

    def lasting_path(self) -> str:
        """A path that leads to this model, and never to a newer one, for as long as self lives."""
        if os.pread(self._descriptor, _START_BYTES, 0) != self._start:
            raise InvalidError(
                f"{self._run} has been overwritten since this Model was opened, and this call "
                "needs the file; replace a model by renaming, as training does, or open it again"
            )
        return f"/proc/self/fd/{self._descriptor}"

    def copy_to(self, path: FilePath) -> None:
        """The copy appears whole or not at all, so a server may be following `path`."""
        draft = Path(path).parent / f".muster-draft-{os.urandom(8).hex()}"
        try:
            with open(self.lasting_path(), "rb") as source, open(draft, "xb") as copy:
                shutil.copyfileobj(source, copy)
                copy.flush()
                os.fsync(copy.fileno())
            draft.replace(path)
        except OSError as cause:
            raise IoError(f"cannot write the file {os.fspath(path)}: {cause.strerror}") from cause
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
