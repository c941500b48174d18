"""Training shows its progress where a person is watching, and nowhere else."""

import io
import re
import sys
import threading

import harness
import pytest
from frames import FRAME
from jupyter_client.manager import KernelManager

import muster

SUMMARY = r"trained 2 epochs of \d+ rows in [\d.]+ s: valid auc 0\.\d+, valid logloss 0\.\d+"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(monkeypatch, tmp_path):
    """Trains, and gives what was written to a standard error of that kind."""

    def train(kind, **options):
        with monkeypatch.context() as patch:
            patch.setenv("TERM", "xterm")
            patch.setattr(sys, "stderr", stream := kind())
            muster.train(FRAME, label="label", out=tmp_path, fresh=True, epochs=2, **options)
        return stream.getvalue()

    return train


def test_a_terminal_gets_one_line_that_ends_as_a_summary(shown):
    *drawn, last = shown(Terminal).split("\r")
    assert re.fullmatch(rf"\033\[K{SUMMARY}\n", last)
    assert "\n" not in "".join(drawn)
    assert any("valid auc 0." in line for line in drawn)


def test_the_line_makes_room_for_other_text(shown):
    text = shown(Terminal, on_event=lambda kind, _: print(kind, file=sys.stderr))
    assert text.count("\r\033[Kepoch\n") == 4


def test_nothing_is_shown_unasked_in_a_file_or_from_another_thread(shown):
    assert shown(io.StringIO) == shown(Terminal, progress=False) == ""
    texts = []
    (thread := threading.Thread(target=lambda: texts.append(shown(Terminal)))).start()
    thread.join(harness.DEADLINE_S)
    assert texts == [""]
    assert re.fullmatch(rf"([^\r\033]+\n)+{SUMMARY}\n", shown(io.StringIO, progress=True))


def test_quick_scoring_shows_nothing(shown, tmp_path, monkeypatch):
    shown(io.StringIO)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr("muster._progress._QUIET_S", harness.DEADLINE_S)
    muster.evaluate(tmp_path, FRAME)
    assert sys.stderr.getvalue() == ""
    monkeypatch.setattr("muster._progress._QUIET_S", 0)
    muster.evaluate(tmp_path, FRAME)
    assert re.fullmatch(r"(\rscoring.*)+\r\033\[K", sys.stderr.getvalue())


@pytest.mark.slow
def test_a_notebook_gets_one_output_that_is_updated(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(harness.ROOT / "python"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    kernel = KernelManager(connection_file=str(tmp_path / "kernel.json"), ip="127.0.0.1")
    kernel.start_kernel(cwd=tmp_path)
    client, messages = kernel.client(), []
    try:
        client.start_channels()
        client.wait_for_ready(harness.DEADLINE_S)
        code = "import muster; _ = muster.train('a.csv', label='label', out='run', epochs=2)"
        client.execute_interactive(code, output_hook=messages.append, timeout=harness.DEADLINE_S)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    first, *updates = (each for each in messages if "display_data" in each["msg_type"])
    assert first["msg_type"] == "display_data"
    assert "<progress" in first["content"]["data"]["text/html"]
    assert {each["msg_type"] for each in updates} == {"update_display_data"}
    assert re.fullmatch(SUMMARY, updates[-1]["content"]["data"]["text/plain"])
