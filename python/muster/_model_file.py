"""The file that a Model was read from, which holds more than scoring keeps in memory."""

import contextlib
import os
import shutil
import tempfile
import weakref
from pathlib import Path

from ._data import FilePath
from ._errors import InvalidError, IoError
from ._job import Job

FILE_NAME = "model.safetensors"
_LAYERS_DIRECTORY = "model.layers"
_START_BYTES = 64  # They hold the checksum of the rest, and so tell one model from another.


def _file_of(run: str) -> str:
    return os.path.join(run, FILE_NAME) if os.path.isdir(run) else run


def _open(run: str) -> int:
    return os.open(_file_of(run), os.O_RDONLY | os.O_NONBLOCK)


def _remove_links(directory: str, maker: int) -> None:
    if os.getpid() == maker:  # A forked child leaves them to its parent.
        shutil.rmtree(directory, ignore_errors=True)


class ModelFile:
    """Keeps the file open, so that it lasts when training replaces it or its run is removed. If it
    may be a delta, every layer beside it is kept open too, and the library picks among them."""

    def __init__(self, run: FilePath) -> None:
        self._run = os.fsdecode(run)
        self._links: str | None = None  # A directory like a run's, of links to the open files.
        while True:
            self._descriptor = self._hold(_open(self._run))
            self._start = os.pread(self._descriptor, _START_BYTES, 0)
            layers = self._hold_layers()
            if self.is_in_its_run():  # Training removes a model's layers only after the model.
                break
        if layers:
            self._link(layers)

    @property
    def has_layers(self) -> bool:
        return self._links is not None

    def _hold(self, descriptor: int) -> int:
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    def _hold_layers(self) -> dict[str, int]:
        own = Path(_file_of(self._run))
        layers = own.with_name(_LAYERS_DIRECTORY)
        if not layers.exists():
            layers = own.resolve().with_name(_LAYERS_DIRECTORY)
        held = {}
        with contextlib.suppress(FileNotFoundError):
            for layer in layers.glob("*.safetensors"):
                with contextlib.suppress(OSError):  # The library reports one that it needs.
                    held[layer.name] = self._hold(os.open(layer, os.O_RDONLY | os.O_NONBLOCK))
        return held

    def _link(self, held: dict[str, int]) -> None:
        self._links = tempfile.mkdtemp(prefix="muster-")
        weakref.finalize(self, _remove_links, self._links, os.getpid())
        Path(self._links, FILE_NAME).symlink_to(f"/proc/self/fd/{self._descriptor}")
        Path(self._links, _LAYERS_DIRECTORY).mkdir()
        for name, descriptor in held.items():
            Path(self._links, _LAYERS_DIRECTORY, name).symlink_to(f"/proc/self/fd/{descriptor}")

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
        return self._links or f"/proc/self/fd/{self._descriptor}"

    def copy_to(self, path: FilePath) -> None:
        """The copy appears whole or not at all, so a server may be following `path`."""
        if self.has_layers:
            with Job("export") as job:
                job.add_path(self.lasting_path())
                job.set_options({"safetensors": path})
                job.run(None)
            return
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
