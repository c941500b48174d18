"""Once training has stopped, the best checkpoint learns the held-out rows and is exported."""

import signal

import pytest
from harness import checkpoint_steps, click_rows, model_bytes, run, train, write_csv
from runs import by_key, key_of, metadata, snapshot
from test_faults import Scene

SMALL = ["--recipe", 2, "--dim", 4, "--hidden", 8]
LAST_FIFTH = ["--holdout-last", 0.2]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The last 100 of 500 rows have a user of their own."""
    rows = click_rows(500)
    for row in rows[-100:]:
        row[1] = "late"
    return write_csv(tmp_path_factory.mktemp("last_pass") / "rows.csv", rows)


def knows_late_user(out):
    return key_of("user", "late") in by_key(out)


def test_held_out_rows_are_learned_and_the_figures_are_from_before(data, tmp_path):
    done = run("train", data, "--label", "label", "--out", tmp_path, *SMALL, *LAST_FIFTH)
    assert "the validation figures are from before that last pass" in done.stderr
    assert knows_late_user(tmp_path)
    found = train(data, tmp_path, *SMALL, *LAST_FIFTH)
    assert found["last_pass_rows"] == found["valid_rows"] == 100
    assert f"{found['valid_logloss']:.5f}" in done.stderr
    assert metadata(tmp_path, "step") == found["best_step"]
    assert checkpoint_steps(tmp_path)[-1] == found["steps"]


@pytest.mark.parametrize("flags", [["--recipe", 1], ["--model", "fm"], ["--model", "lr"]], ids=str)
def test_recipe_1_has_no_last_pass(data, tmp_path, flags):
    assert train(data, tmp_path, *flags, *LAST_FIFTH, "--epochs", 1)["last_pass_rows"] == 0
    assert not knows_late_user(tmp_path)


def test_rows_of_valid_are_never_learned(data, tmp_path):
    early = write_csv(tmp_path / "early.csv", click_rows(400))
    found = train(early, tmp_path / "run", *SMALL, "--valid", data, "--epochs", 1)
    assert found["last_pass_rows"] == 0
    assert not knows_late_user(tmp_path / "run")


def test_with_time_even_lr_learns_the_latest_rows(tmp_path):
    header, *rows = click_rows(500)
    for at, row in enumerate(rows):  # The first rows of the file are the latest.
        row += [1_700_000_000 - 60 * at]
        row[1] = "late" if at < 40 else row[1]
    data = write_csv(tmp_path / "rows.csv", [[*header, "at"], *rows])
    found = train(data, tmp_path / "run", "--model", "lr", "--time", "at", "--epochs", 1)
    assert found["last_pass_rows"] == 50
    assert knows_late_user(tmp_path / "run")


def test_a_finished_run_does_no_work_and_remakes_a_missing_model(data, tmp_path):
    train(data, tmp_path, *SMALL, "--epochs", 2)
    model = tmp_path / "model.safetensors"
    before, saved = (model.stat().st_ino, model.read_bytes()), snapshot(tmp_path / "checkpoints")
    train(data, tmp_path, *SMALL, "--epochs", 2)
    assert (model.stat().st_ino, model.read_bytes()) == before
    model.unlink()
    train(data, tmp_path, *SMALL, "--epochs", 2)
    assert model.read_bytes() == before[1]
    assert snapshot(tmp_path / "checkpoints") == saved
    assert not list(tmp_path.glob(".claim-*/**/*.bin"))


def test_a_longer_rerun_and_a_cluster_equal_an_unbroken_run(data, tmp_path):
    train(data, tmp_path / "unbroken", *SMALL, "--epochs", 3, "--threads", 1)
    train(data, tmp_path / "longer", *SMALL, "--epochs", 1)
    assert train(data, tmp_path / "longer", *SMALL, "--epochs", 3)["resumed_from_step"] > 0
    train(data, tmp_path / "cluster", *SMALL, "--epochs", 3, "--servers", 2, "--workers", 2)
    assert model_bytes(tmp_path / "longer") == model_bytes(tmp_path / "unbroken")
    assert model_bytes(tmp_path / "cluster") == model_bytes(tmp_path / "unbroken")


def test_a_kill_or_a_stop_around_the_pass_leaves_the_same_model(data, shim, tmp_path):
    scene = Scene(shim, tmp_path, data, *SMALL, "--epochs", 1, "--threads", 1)
    last_save = max(number for number, call in enumerate(scene.calls, 1) if call.saved_step)
    stopped = run(*scene.words, env=scene.environment(last_save, signal=15), code=128 + 15)
    assert "stopped during the last pass" in stopped.stderr
    assert not (scene.out / "model.safetensors").exists()
    scene.check_rerun(scene.calls)
    for number in range(last_save, len(scene.calls), (len(scene.calls) - last_save) // 5):
        killing = scene.environment(number, signal=int(signal.SIGKILL))
        run(*scene.words, env=killing, code=-signal.SIGKILL)
        scene.check_rerun(scene.calls)
