"""Every call that takes a run takes a Model or a fitted estimator, and keeps to that model."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request

import harness
import numpy as np
import pytest
from frames import FRAME

import muster

QUICK = {"label": "label", "epochs": 1, "dim": 2, "threads": 1}
LOCAL = {"http": "127.0.0.1:0", "threads": 1}
ROW = FRAME.drop(columns="label").iloc[0].to_dict()


def ask(url):
    request = urllib.request.Request(f"{url}/v1/score", json.dumps({"rows": [ROW]}).encode())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=harness.DEADLINE_S) as reply:
        return np.float32(json.load(reply)["probability"][0])


def all_results(run, place):
    place.mkdir()
    muster.export(run, FRAME, onnx=place / "graph.onnx")
    muster.train(FRAME[:100], init_from=run, out=place / "next", **QUICK)
    muster.Model(run).save(place / "copy")
    with muster.serve(run, **LOCAL) as server:
        served = ask(server.url)
    return (
        muster.evaluate(run, FRAME, by="city", importance=True),
        muster.inspect(run)["checksum"],
        muster.predict(run, FRAME).tolist(),
        served,
        [(place / name).read_bytes() for name in ("graph.onnx", "copy", "next/model.safetensors")],
    )


def test_a_model_stands_for_its_run_whatever_becomes_of_that(tmp_path):
    run = tmp_path / "run"
    muster.train(FRAME, out=run, **QUICK)
    wanted, model = all_results(run, tmp_path / "path"), muster.Model(run)
    assert muster.inspect(model) == muster.inspect(run)
    muster.train(FRAME, out=run, seed=2, fresh=True, **QUICK)
    assert all_results(model, tmp_path / "replaced") == wanted
    shutil.rmtree(run)
    assert all_results(model, tmp_path / "removed") == wanted

    options = {key: value for key, value in QUICK.items() if key != "label"}
    classifier = muster.Classifier(**options).fit(FRAME.drop(columns="label"), FRAME["label"])
    assert all_results(classifier, tmp_path / "estimator") == wanted


def test_predict_writes_the_commands_file(tmp_path):
    muster.train(FRAME, out=tmp_path, **QUICK)
    FRAME.to_csv(data := tmp_path / "a.csv", index=False)
    options = {"keep": ["user"], "explain": 2}
    result = muster.predict(muster.Model(tmp_path), FRAME, out=tmp_path / "b.csv", **options)
    assert result["rows"] == 600
    wanted = harness.run("predict", tmp_path, data, "--keep", "user", "--explain", 2).stdout
    assert (tmp_path / "b.csv").read_text() == wanted
    with pytest.raises(muster.InvalidError, match="explain= needs out="):
        muster.predict(tmp_path, FRAME, **options)


@pytest.mark.slow
def test_predict_scores_with_another_party(halves, tmp_path):
    halves.join_clicks(300).train("--epochs", 1, "--dim", 2)
    wanted = halves.score("predict", data="joined")
    partner = halves.start_scoring("follower", "predict", data="joined")
    words = map(str, halves.link("leader"))
    link = {flag.removeprefix("--"): value for flag, value in zip(words, words, strict=True)}
    muster.predict(halves.run("leader"), halves.out("leader"), out=tmp_path / "b.csv", **link)
    partner.finish()
    assert (tmp_path / "b.csv").read_text() == wanted


def test_what_is_no_run_is_named(tmp_path):
    muster.train(FRAME, out=tmp_path, **QUICK)
    model = muster.Model(tmp_path)
    measured = muster.evaluate(model, FRAME)
    with pytest.raises(muster.IoError, match="checkpoints: Is a directory"):
        model.save(tmp_path / "checkpoints")
    with pytest.raises(TypeError, match=r"not Series; score\(\) takes one row"):
        model.predict(FRAME.iloc[0])
    (tmp_path / "model.safetensors").write_bytes(b"overwritten")
    assert muster.evaluate(model, FRAME) == measured
    with pytest.raises(muster.InvalidError, match="has been overwritten since this Model"):
        model.save(tmp_path / "copy")
    assert not list(tmp_path.glob("*copy*")) + list(tmp_path.glob(".muster-draft*"))
    model.close()
    with pytest.raises(muster.InvalidError, match="the model is closed"):
        muster.inspect(model)
    with pytest.raises(muster.InvalidError, match=r"call its fit\(\) first"):
        muster.evaluate(muster.Classifier(), FRAME)
    with pytest.raises(TypeError, match=r"a run is a path, .* not DataFrame"):
        muster.evaluate(FRAME, tmp_path)


def test_a_closed_model_gives_its_descriptor_back(tmp_path):
    muster.train(FRAME, out=tmp_path, **QUICK)

    def holders():
        links = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
        return sum(os.path.realpath(link).startswith(str(tmp_path)) for link in links)

    with muster.Model(tmp_path) as model:
        model.predict(FRAME[:1])
        assert holders() == 1
    assert holders() == 0


def test_a_server_follows_a_path_and_keeps_to_a_model(tmp_path):
    muster.train(FRAME, out=tmp_path / "live", **QUICK)
    first = muster.Model(tmp_path / "live")
    with muster.serve(tmp_path / "live", **LOCAL) as follows, muster.serve(first, **LOCAL) as stays:
        assert (follows.name, stays.name) == ("live", "model")
        muster.train(FRAME, out=tmp_path / "live", seed=2, fresh=True, **QUICK)
        second = muster.Model(tmp_path / "live").score(ROW)
        harness.wait_until(lambda: ask(follows.url) == second, "the new model")
        assert ask(stays.url) == first.score(ROW) != second
        with pytest.raises(muster.Error, match=r'cannot listen at http="127\.0\.0\.1:\d+"'):
            muster.serve(first, http=stays.url.removeprefix("http://"))
    assert (follows.close()["reloads"], stays.close()["requests"]) == (1, 1)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(stays.url.rpartition(":")[2])))
    with pytest.raises(muster.InvalidError, match="did you mean token_file="):
        muster.serve(first, token="x")


SERVES = """
import sys, muster
server = muster.serve(sys.argv[1], http="127.0.0.1:0", threads=1)
forgotten = muster.serve(sys.argv[1], http="127.0.0.1:0", threads=1)
try:
    print(server.url, flush=True)
    server.wait()
except KeyboardInterrupt:
    print(server.close()["requests"])
"""


def test_a_script_serves_until_ctrl_c(tmp_path):
    muster.train(FRAME, out=tmp_path, **QUICK)
    with subprocess.Popen(
        [sys.executable, "-c", SERVES, tmp_path],
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": str(harness.ROOT / "python")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert ask(process.stdout.readline().strip()) == muster.Model(tmp_path).score(ROW)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=harness.DEADLINE_S)[0] == "1\n"
        finally:
            process.kill()
    assert process.returncode == 0
