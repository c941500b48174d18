"""One line that shows how far a job is, in a terminal or in a notebook."""

import contextlib
import html
import os
import sys
import threading
import time
from typing import Any, Protocol

_BAR_WIDTH = 20
_USUAL_WIDTH = 100  # Of a terminal that does not say.
_QUIET_S = 0.5  # A job other than training shows nothing unless it takes longer than this.
_SECONDS_PER_LINE = 5  # Where a line cannot be drawn again.


class _Screen(Protocol):
    def draw(self, stage: str, share: float | None, figures: str) -> None:
        """`share` is how much of the stage is done, if that is known."""

    def make_room(self) -> None:
        """Lets other text be written. The next draw() brings the line back."""

    def close(self, summary: str) -> None:
        """Leaves `summary`, which may be empty, in place of the line."""


def _write(text: str) -> None:
    """A terminal that has gone away is no reason to end the job."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()


def _percent(share: float | None) -> str:
    return "" if share is None else f" {share:4.0%}"


class _Terminal:
    def __init__(self) -> None:
        self._is_drawn = False

    def draw(self, stage: str, share: float | None, figures: str) -> None:
        bar = "" if share is None else f" [{'#' * int(share * _BAR_WIDTH):{_BAR_WIDTH}}]"
        width = _USUAL_WIDTH
        with contextlib.suppress(OSError, ValueError):
            width = os.get_terminal_size(sys.stderr.fileno()).columns or width
        line = f"{stage}{bar}{_percent(share)}  {figures}"
        _write(f"\r{line[: width - 1]}\033[K")  # A line that wrapped could not be drawn again.
        self._is_drawn = True

    def make_room(self) -> None:
        if self._is_drawn:
            _write("\r\033[K")
        self._is_drawn = False

    def close(self, summary: str) -> None:
        self.make_room()
        _write(f"{summary}\n" if summary else "")


class _Log:
    """For a file or a pipe: a whole line now and then."""

    def __init__(self) -> None:
        self._next_line_s = 0.0

    def draw(self, stage: str, share: float | None, figures: str) -> None:
        if time.monotonic() >= self._next_line_s:
            _write(f"{stage}{_percent(share)}  {figures}".rstrip() + "\n")
            self._next_line_s = time.monotonic() + _SECONDS_PER_LINE

    def make_room(self) -> None:
        pass

    def close(self, summary: str) -> None:
        _write(f"{summary}\n" if summary else "")


class _Notebook:
    """One output of the cell, which is updated in place. It needs no widgets."""

    def __init__(self) -> None:
        self._output: Any = None

    def draw(self, stage: str, share: float | None, figures: str) -> None:
        bar = "<progress></progress>" if share is None else f'<progress value="{share}"></progress>'
        line = f"{stage}{_percent(share)}  {figures}"
        self._show({"text/plain": line, "text/html": f"{bar} {html.escape(line)}"})

    def make_room(self) -> None:
        pass

    def close(self, summary: str) -> None:
        if summary or self._output is not None:
            self._show({"text/plain": summary})

    def _show(self, bundle: dict[str, str]) -> None:
        if self._output is None:
            display = sys.modules["IPython.display"].display
            self._output = display(bundle, raw=True, display_id=True)
        else:
            self._output.update(bundle, raw=True)


def _is_alone() -> bool:
    """Jobs that run side by side, in threads or in a pool's processes, would garble each other."""
    processes = sys.modules.get("multiprocessing")
    is_in_pool = processes is not None and processes.parent_process() is not None
    return threading.current_thread() is threading.main_thread() and not is_in_pool


def _choose_screen(is_wanted: bool | None) -> _Screen | None:
    if not (_is_alone() if is_wanted is None else is_wanted):
        return None
    if "IPython.display" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return _Notebook()
    with contextlib.suppress(AttributeError, ValueError):  # There is no stream, or it is closed.
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            return _Terminal()
    return _Log() if is_wanted else None


def _validation(fields: dict[str, Any]) -> str:
    """The measures of a validation, from an epoch's event or from the result of training."""
    heads = [("valid", fields), *fields.get("heads", {}).items()]
    return ", ".join(
        f"{name} {measure} {figures[f'valid_{measure}']:.5g}"
        for name, figures in heads
        for measure in (("auc", "rmse", "recall", "ndcg") + ("logloss",) * (len(heads) == 1))
        if figures.get(f"valid_{measure}") is not None
    )


class Progress:
    """Hears a job's events, one at a time. With None for `is_wanted`, it shows them only where a
    person is watching."""

    def __init__(self, is_wanted: bool | None, *, is_training: bool) -> None:
        self._screen = _choose_screen(is_wanted)
        self._is_training = is_training
        self._start_s = time.monotonic()
        self._stage = ""
        self._share: float | None = None
        self._rows = ""  # How many are done, for a stage whose total is unknown.
        self._figures = ""  # Those of the latest validation.

    def update(self, kind: str, fields: dict[str, Any]) -> None:
        if kind == "progress":
            done, total = fields["done"], fields["total"]
            self._stage = fields["stage"]
            self._share = min(done / total, 1) if total else None
            self._rows = "" if total else f"{done:,} rows"
        elif kind == "epoch":
            self._figures = _validation(fields) or f"{fields['rows_per_second']:,.0f} rows/s"
        elif kind == "file":
            self._stage, self._share = f"learned {fields['file']}", None
            self._rows, self._figures = "", _validation(fields)
        is_due = self._is_training or time.monotonic() - self._start_s > _QUIET_S
        if self._screen is not None and self._stage and is_due:
            self._screen.draw(self._stage, self._share, f"{self._rows}  {self._figures}".strip())

    def make_room(self) -> None:
        """Call it before anything else may be written."""
        if self._screen is not None:
            self._screen.make_room()

    def close(self, result: dict[str, Any]) -> None:
        """`result` is empty if the job failed."""
        summary = ""
        if self._is_training and "epochs" in result:
            epochs = f"{result['epochs']} epoch{'' if result['epochs'] == 1 else 's'}"
            seconds = time.monotonic() - self._start_s
            summary = f"trained {epochs} of {result['rows']:,} rows in {seconds:.1f} s"
            summary += f": {figures}" if (figures := _validation(result)) else ""
        if self._screen is not None:
            self._screen.close(summary)
