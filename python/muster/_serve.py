"""`muster serve`, on threads of this process."""

import atexit
import os
import threading
from types import TracebackType
from typing import Any, Self, Unpack

from ._job import Job
from ._library import WAKE_EVERY_S
from ._model import Trained, path_of
from ._options import Listener, ServeOptions
from ._signatures import with_options


class Server:
    """Made by serve(). It answers requests until close(), the end of its `with` block, or the end
    of the program."""

    url: str
    """Where it listens, such as http://127.0.0.1:8080. It is empty at a partner without `http`."""
    name: str
    """The model's name under /v2/models."""

    def __init__(self, run: Trained, on_event: Listener | None, options: dict[str, Any]) -> None:
        self._result: dict[str, Any] = {}
        self._failure: BaseException | None = None
        self._job: Job | None = None  # Set while it may be stopped.
        self._is_closed = False
        self._lock = threading.RLock()  # Guards those two.
        self._has_begun, self._has_ended = threading.Event(), threading.Event()
        self._process = os.getpid()
        # Python waits for other threads before it calls what atexit has, so this is a daemon.
        threading.Thread(
            target=self._serve, args=(run, on_event, options), name="muster", daemon=True
        ).start()
        atexit.register(self._end)
        try:
            _wait_for(self._has_begun)
        except BaseException:
            self._end()
            raise
        if not hasattr(self, "url"):
            self.close()

    def _serve(self, run: Trained, on_event: Listener | None, options: dict[str, Any]) -> None:
        def listen(kind: str, fields: dict[str, Any]) -> None:
            if kind == "serving":
                self.url, self.name = fields["url"], fields["name"]
                self._has_begun.set()
            if on_event is not None:
                on_event(kind, fields)

        try:
            with path_of(run, must_last=True) as path, Job("serve") as job:
                job.add_path(path)
                if path is not run and options.get("name") is None:
                    options["name"] = "model"
                job.set_options(options)
                self._offer(job)
                try:
                    self._result = job.run(listen)
                finally:
                    self._offer(None)
        except BaseException as raised:
            self._failure = raised
        self._has_begun.set()
        self._has_ended.set()

    def _offer(self, job: Job | None) -> None:
        """Lets _end() stop `job`, or stops it now if that has been called."""
        with self._lock:
            self._job = job
            if job is not None and self._is_closed:
                job.stop()

    def _end(self) -> None:
        atexit.unregister(self._end)
        if os.getpid() != self._process:  # The child of a fork has none of the server's threads.
            return
        with self._lock:
            self._is_closed = True
            if self._job is not None:
                self._job.stop()
        _wait_for(self._has_ended)

    def close(self) -> dict[str, Any]:
        """Stops once the requests that have begun are answered, and gives what `--json` prints."""
        self._end()
        if (failure := self._failure) is not None:
            self._failure = None
            raise failure
        return self._result

    def wait(self) -> dict[str, Any]:
        """Serves until Ctrl-C, or until another thread calls close(), and then closes."""
        try:
            _wait_for(self._has_ended)
        finally:
            self._end()
        return self.close()

    def __repr__(self) -> str:
        return f"<muster.Server at {self.url}{', closed' if self._has_ended.is_set() else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.close()


def _wait_for(event: threading.Event) -> None:
    while not event.wait(WAKE_EVERY_S):
        pass


@with_options("serve")
def serve(
    run: Trained, *, on_event: Listener | None = None, **options: Unpack[ServeOptions]
) -> Server:
    """Starts to answer requests over HTTP, and returns once it does. A script goes on serving with
    `muster.serve("run").wait()`.

    Given a path, the server moves to each newer model there. Given a Model, it keeps to that one.
    With `http="127.0.0.1:0"` it takes a free port, which its `url` has.

    Two parties each serve their half, with `key` and one of `listen` and `connect`."""
    return Server(run, on_event, dict(options))
