"""muster.train and muster.evaluate are the commands, with Python's manners."""

import datetime
import logging
import os
import signal
import subprocess
import sys
import threading

import harness
import pytest
from frames import FRAME
from harness import model_bytes

import muster


def test_keywords_are_the_commands_flags(clicks, tmp_path):
    flags = "--hidden 8,4 --dim 4 --epochs 2 --no-shuffle --ignore city,visits --learning-rate .05"
    wanted = harness.train(clicks, tmp_path / "command", *flags.split())
    result = muster.train(
        clicks,
        label="label",
        out=tmp_path / "library",
        hidden=[8, 4],
        dim=4,
        epochs=2,
        no_shuffle=True,
        skip_bad_rows=False,
        seed=None,
        ignore=("city", "visits"),
        learning_rate=0.05,
        checkpoint_every=datetime.timedelta(minutes=1),
    )
    assert model_bytes(tmp_path / "library") == model_bytes(tmp_path / "command")
    assert result.keys() == wanted.keys()
    assert result["valid_auc"] == wanted["valid_auc"]
    assert muster.evaluate(tmp_path / "library", [clicks], group="user") == harness.result(
        "eval", tmp_path / "command", clicks, "--group", "user"
    )


def test_workers_and_servers_start_from_python(clicks, tmp_path):
    harness.train(clicks, tmp_path / "alone", "--epochs", 1)
    result = muster.train(
        clicks, label="label", out=tmp_path / "run", epochs=1, workers=2, servers=1
    )
    assert result["servers"] == 1
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "alone")


def test_a_listed_name_may_hold_a_comma(tmp_path):
    rows = harness.click_rows(200)
    rows[0][3] = "city, country"
    data = harness.write_csv(tmp_path / "a.csv", rows)
    muster.train(data, label="label", out=tmp_path / "run", ignore=["city, country", "item"])
    assert set(muster.Model(tmp_path / "run").columns) == {"user", "price", "visits"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"colour": "red"}, "train has no option colour"),
        ({"dim": 0}, "dim= takes a whole number from 1"),
        ({"dim": [4, 8]}, "dim takes one value"),
        ({"fresh": "no"}, "fresh takes True or False"),
        ({"label": "lable"}, 'no column "lable"'),
        ({"valid": []}, "list of data is empty"),
        ({"valid": "nowhere.csv"}, "nowhere.csv"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(clicks, tmp_path, options, words):
    with pytest.raises(muster.InvalidError, match=words):
        muster.train(clicks, **{"label": "label", "out": tmp_path / "run", **options})
    assert not (tmp_path / "run").exists()


def test_events_reach_the_listener_and_the_log(clicks, tmp_path, caplog):
    events = []
    with caplog.at_level(logging.INFO, "muster"):
        muster.train(
            clicks,
            label="label",
            out=tmp_path,
            valid=clicks,
            epochs=2,
            on_event=lambda *event: events.append(event),
        )
    epochs = [fields["epoch"] for kind, fields in events if kind == "epoch"]
    assert epochs == pytest.approx([0.5, 1, 1.5, 2], abs=0.01)
    assert any(
        level == logging.WARNING and "both trained and validated on" in text
        for _, level, text in caplog.record_tuples
    )
    assert "column user: category" in caplog.text


def test_a_listeners_exception_stops_the_run_and_the_same_call_resumes_it(clicks, tmp_path):
    def enough(kind, fields):
        if kind == "epoch":
            raise LookupError("enough")

    options = {"label": "label", "epochs": 3, "model": "fm"}
    with pytest.raises(LookupError, match="enough"):
        muster.train(clicks, out=tmp_path / "run", on_event=enough, **options)
    assert muster.train(clicks, out=tmp_path / "run", **options)["resumed_from_step"] > 0
    muster.train(clicks, out=tmp_path / "whole", **options)
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "whole")


def test_other_threads_run_during_a_call(clicks, tmp_path):
    """The call cannot end until this thread has fed its pipe."""
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    results = []
    thread = threading.Thread(
        target=lambda: results.append(muster.train(pipe, label="label", out=tmp_path, epochs=1))
    )
    thread.start()
    pipe.write_bytes(clicks.read_bytes())
    thread.join(harness.DEADLINE_S)
    assert results[0]["rows"] + results[0]["valid_rows"] == 20_000


ENDLESS = """
import sys, muster
def tell(kind, fields):
    if kind == "epoch" and fields["epoch"] == 1:
        print(flush=True)
muster.train(sys.argv[1], label="label", out=sys.argv[2], epochs=10**6, holdout=0, on_event=tell)
"""


def test_ctrl_c_saves_a_checkpoint_and_raises(clicks, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS, clicks, tmp_path],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": str(harness.ROOT / "python")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            _, log = process.communicate(timeout=harness.DEADLINE_S)
        finally:
            process.kill()
    assert log.rstrip().endswith(b"KeyboardInterrupt")
    assert harness.checkpoint_steps(tmp_path)[-1] > 0


KILLS_ITS_WORKER = """
import contextlib, os, pathlib, signal, subprocess, sys, muster
heard = []
def reap_all(*_):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
handlers = {"hears": lambda *_: heard.append(1), "reaps": reap_all, "ignores": signal.SIG_IGN}
own = subprocess.Popen(["sh", "-c", "exit 7"])
os.waitid(os.P_PID, own.pid, os.WEXITED | os.WNOWAIT)
signal.signal(signal.SIGCHLD, handlers[sys.argv[3]])
def kill(kind, fields):
    if kind == "epoch" and fields["epoch"] == 1:
        for listed in pathlib.Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                parent = int(listed.read_text().rpartition(")")[2].split()[1])
                if parent == os.getpid() and int(listed.parent.name) != own.pid:
                    os.kill(int(listed.parent.name), signal.SIGKILL)
result = muster.train(
    sys.argv[1], label="label", out=sys.argv[2], epochs=2, holdout=0, workers=1, on_event=kill
)
assert result["restarts"] == 1, result
if sys.argv[3] == "hears":
    assert heard and own.wait() == 7
"""


@pytest.mark.parametrize("handler", ["hears", "reaps", "ignores"])
def test_a_killed_worker_is_restarted_whatever_the_host_does_with_sigchld(
    clicks, tmp_path, handler
):
    subprocess.run(
        [sys.executable, "-c", KILLS_ITS_WORKER, clicks, tmp_path, handler],
        env={**os.environ, "PYTHONPATH": str(harness.ROOT / "python")},
        timeout=harness.DEADLINE_S,
        check=True,
    )


def test_a_second_value_is_refused_where_one_is_taken(clicks, tmp_path):
    with pytest.raises(muster.InvalidError, match="weight takes one value"):
        muster.train(clicks, label="label", weight=["price", "visits"], out=tmp_path / "run")
    words = ["train", clicks, "--user", "user", "--user", "item", "--out", tmp_path / "run"]
    assert "--user is given twice" in harness.run(*words, code=2).stderr
    assert not (tmp_path / "run").exists()


def test_the_keywords_for_input_describe_files_and_leave_tables_alone(model_of, tmp_path):
    frame = FRAME.assign(
        city=['"Oslo', "Lima", None] * 200, tags=[["a", "b"], ["c"]] * 300, note="unused"
    )
    text = frame.assign(tags=frame["tags"].str.join(";")).fillna("?").astype(str)
    lines = ["::".join(row) + "\n" for row in [text.columns, *text.to_numpy()]]
    (file := tmp_path / "a.txt").write_text("".join(lines))
    reading = {"separator": "::", "quoting": "none", "missing": ["?"], "list_separator": ";"}
    choosing = {"features": ["user", "city", "tags"], "multi": "tags"}
    assert model_of(file, **reading, **choosing) == model_of(frame, **reading, **choosing)
    model = muster.Model(tmp_path / "run")
    assert model.columns.keys() == {"user", "city", "tags"}
    wanted = list(model.predict(frame))
    assert list(model.predict([file, frame], escape_formulas=True, **reading)) == wanted * 2
    with pytest.raises(muster.InvalidError, match="features= needs a value"):
        model_of(frame, features=[])
