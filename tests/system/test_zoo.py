"""What every model must do: those of src/zoo/models.def, and the example in docs/design.md."""

import json
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from halves import refusals
from harness import (
    DEADLINE_S,
    MUSTER,
    ROOT,
    ZOO,
    checkpoint_steps,
    click_rows,
    model_bytes,
    predict,
    result,
    run,
    train,
    wait_until,
    write_csv,
)
from parties import finish
from safetensors import safe_open

(EXAMPLE,) = re.findall(r'ZOO_MODEL\("([^"]+)"', (ROOT / "docs/design.md").read_text())
FORMAT_1 = {"lr", "fm", "deepfm"}
UNCUT = {"dcn", "dlrm"}  # The models that two parties cannot train.


@pytest.fixture(params=dict.fromkeys(name for name in [*ZOO, EXAMPLE] if name != "din"))
def model(request, monkeypatch):
    if request.param not in ZOO:
        monkeypatch.setattr("harness.MUSTER", MUSTER.with_name("muster_with_example"))
    return request.param


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("zoo") / "rows.csv", click_rows(6000))


def test_the_models_match_their_twins_in_pytorch():
    """One process checks them all, since PyTorch is slow to start."""
    words = [
        ROOT / "build-torch/bin/python",
        Path(__file__).with_name("torch_twins.py"),
        MUSTER.parent / "tests/unit/dump_model",
    ]
    done = subprocess.run([*words, *ZOO], capture_output=True, text=True, timeout=DEADLINE_S)
    assert done.returncode == 0, done.stderr
    assert {*FORMAT_1, "wide-deep", "dcn", "dlrm"} <= set(done.stdout.split())


def test_it_learns_and_its_file_scores_as_validation_did(model, data, tmp_path):
    valid = write_csv(tmp_path / "valid.csv", click_rows(2000, seed=2))
    trained = train(data, tmp_path / "run", "--model", model, "--valid", valid)
    assert trained["valid_auc"] > 0.68
    scored = result("eval", tmp_path / "run", valid)
    assert scored["logloss"] == pytest.approx(trained["valid_logloss"], abs=1e-9)

    with safe_open(tmp_path / "run" / "model.safetensors", "numpy") as file:
        stored = file.metadata()
    assert stored["version"] == ("1" if model in FORMAT_1 else "2")
    assert model in FORMAT_1 or json.loads(stored["graph"])["nodes"]


def test_threads_a_cluster_and_a_killed_run_give_the_same_bytes(model, data, start, tmp_path):
    flags = ["--model", model, "--epochs", 6, "--holdout", 0, "--batch", 64]
    train(data, tmp_path / "one", *flags, "--threads", 1)
    train(data, tmp_path / "threads", *flags, "--threads", 3)

    flags += ["--servers", 2, "--workers", 2, "--checkpoint-every", "40steps"]
    killed = start("train", data, "--label", "label", "--out", tmp_path / "cluster", *flags)
    wait_until(lambda: checkpoint_steps(tmp_path / "cluster"), "a checkpoint")
    killed.send_signal(signal.SIGKILL)
    killed.wait()
    train(data, tmp_path / "cluster", *flags)
    assert len({model_bytes(tmp_path / out) for out in ("one", "threads", "cluster")}) == 1


def test_it_goes_on_from_its_own_file(model, data, tmp_path):
    train(data, tmp_path / "first", "--model", model, "--epochs", 2)
    tiny_step = ["--max-steps", 1, "--learning-rate", 1e-8, "--dense-rate", 1e-8]
    run("train", data, "--init-from", tmp_path / "first", "--out", tmp_path / "next", *tiny_step)
    before, after = (predict(tmp_path / out, data) for out in ("first", "next"))
    np.testing.assert_allclose(after, before, atol=0.02)
    assert np.std(before) > 0.05


def test_two_parties_train_it_or_are_refused_by_name(model, halves):
    halves.join_clicks(4000).join_clicks(1500, name="test", seed=2)
    started = halves.start_both_training("--model", model)
    if model in UNCUT:
        assert all(f"--model {model} cannot be split" in log for log in refusals(started))
    else:
        finish(started)
        assert halves.evaluate()["auc"] > 0.66
