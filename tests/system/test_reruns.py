"""The same command goes on, and another one changes nothing unless it says --fresh."""

import shutil

import pytest
from harness import checkpoint_steps, click_rows, model_bytes, run, train, write_csv
from runs import flip_bit, metrics, snapshot, train_words

ROWS = click_rows(3000)


@pytest.fixture
def data(tmp_path):
    return write_csv(tmp_path / "data.csv", ROWS)


@pytest.fixture
def out(data, tmp_path):
    """A finished run of two epochs."""
    train(data, tmp_path / "run", "--epochs", 2)
    return tmp_path / "run"


def refusal(data, out, *flags):
    before = snapshot(out)
    message = run(*train_words(data, out, "--epochs", 2, *flags), code=2).stderr.splitlines()[-1]
    assert snapshot(out) == before
    return message


@pytest.mark.parametrize("flags", [[], ["--max-steps", 50], ["--holdout", 0]], ids=str)
def test_a_finished_run_exits_0_with_the_same_result_and_files(data, tmp_path, flags):
    out = tmp_path / "run"
    first = train(data, out, *flags)
    before, inode = snapshot(out), (out / "model.safetensors").stat().st_ino
    again = train(data, out, *flags)
    assert again["resumed_from_step"] == first["steps"]
    for field in ("rows", "ids", "epochs", "steps", "best_step", "valid_auc", "valid_logloss"):
        assert again[field] == first[field]
    assert all(
        snapshot(out)[name] == before[name]
        for name in before
        if name[0] != "." and name != "run.json"
    )
    assert (out / "model.safetensors").stat().st_ino == inode


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--model", "fm"], "--model was deepfm and is now fm"),
        (["--dim", 8], "--dim was 16 and is now 8"),
        (["--hidden", "8,4"], "--hidden was 64,32 and is now 8,4"),
        (["--seed", 2], "--seed was 1 and is now 2"),
        (["--optimizer", "ftrl"], "--optimizer was adagrad and is now ftrl"),
        (["--learning-rate", 0.5], "--learning-rate was"),
        (["--batch", 100], "--batch was"),
        (["--min-count", 3], "--min-count was 1 and is now 3"),
        (["--holdout", 0.2], "--holdout was 0.1 and is now 0.2"),
        (["--no-shuffle"], "--no-shuffle was not given and is now on"),
        (["--positive", 0], "--positive was not given and is now 0"),
        (["--ignore", "city"], 'column "city" was category and is now absent or ignored'),
        (["--categorical", "visits"], 'column "visits" was number and is now category'),
        (["--epochs", 1], "past where this --epochs or --max-steps would stop it"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_other_flags_are_refused_by_name(data, out, flags, named):
    message = refusal(data, out, *flags)
    assert named in message
    assert "--fresh" in message
    assert "input data" not in message


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        (ROWS[:-1], "had 3,000 rows and now has 2,999"),
        ([*ROWS[:-1], [1 - int(ROWS[-1][0]), *ROWS[-1][1:]]], "input data has changed"),
        ([*ROWS[:-2], ROWS[-1], ROWS[-2]], "input data has changed"),
        ([ROWS[0], *([*row[:4], float(row[4]) * 2, row[5]] for row in ROWS[1:])], "numbers in"),
    ],
    ids=["a row fewer", "one label", "two rows swapped", "a column doubled"],
)
def test_other_data_is_refused(data, out, rows, named):
    assert named in refusal(write_csv(data, rows), out)


def test_other_validation_data_is_refused(data, tmp_path):
    valid = write_csv(tmp_path / "valid.csv", click_rows(200, seed=2))
    train(data, tmp_path / "run", "--epochs", 2, "--valid", valid)
    write_csv(valid, click_rows(200, seed=3))
    assert "--valid data has changed" in refusal(data, tmp_path / "run", "--valid", valid)


def test_a_patience_that_would_have_stopped_the_run_earlier_is_refused(data, tmp_path):
    train(data, tmp_path / "run", "--epochs", 12)
    assert "--patience" in refusal(data, tmp_path / "run", "--epochs", 12, "--patience", 1)


def test_a_model_without_its_checkpoints_is_not_replaced_by_another_run(data, out):
    shutil.rmtree(out / "checkpoints")
    assert "--dim was 16 and is now 8" in refusal(data, out, "--dim", 8)


def test_moved_files_and_other_machine_flags_are_the_same_run(data, out, tmp_path):
    data, out = data.rename(tmp_path / "moved.csv"), out.rename(tmp_path / "moved")
    flags = ["--threads", 3, "--max-memory", "1G", "--checkpoint-every", "7steps", "--dim", 16]
    assert train(data, out, "--epochs", 3, *flags)["resumed_from_step"] > 0


def test_fresh_replaces_the_run_whole(data, out, tmp_path):
    flags = ["--model", "lr", "--max-steps", 10]
    assert train(data, out, *flags, "--fresh")["resumed_from_step"] == 0
    train(data, tmp_path / "new", *flags)
    assert model_bytes(out) == model_bytes(tmp_path / "new")
    assert checkpoint_steps(out) == [10]
    assert metrics(out, "rows")[-1]["step"] == 10


def test_bad_input_or_flags_with_fresh_lose_nothing(data, out, tmp_path):
    bad = write_csv(tmp_path / "bad.csv", [*ROWS, ["maybe", *ROWS[1][1:]]])
    assert "maybe" in refusal(bad, out, "--fresh")
    assert "absent.csv" in refusal(data, out, "--fresh", "--valid", tmp_path / "absent.csv")
    assert "same run" in refusal(data, out, "--fresh", "--init-from", out)


def test_validation_rows_that_weigh_nothing_are_refused_before_fresh_removes_anything(data, out):
    rows = [[*row, int(i <= 2700)] for i, row in enumerate(ROWS)]
    rows[0][-1] = "weight"
    flags = ["--fresh", "--weight", "weight", "--holdout-last", 0.1]
    assert "add up to zero" in refusal(write_csv(data, rows), out, *flags)


@pytest.mark.parametrize(
    ("shorter", "longer"),
    [
        (["--epochs", 1], ["--epochs", 4]),
        (["--max-steps", 13], ["--max-steps", 70]),
        (["--max-steps", 60], []),
        (["--patience", 1], ["--patience", 4]),
        (["--holdout", 0, "--epochs", 1], ["--holdout", 0, "--epochs", 3]),
        (["--eval-every", 10, "--max-steps", 25], ["--eval-every", 10, "--max-steps", 200]),
    ],
    ids=str,
)
def test_raising_the_length_equals_an_unbroken_run(data, tmp_path, shorter, longer):
    first = train(data, tmp_path / "raised", *shorter)
    raised = train(data, tmp_path / "raised", *longer)
    unbroken = train(data, tmp_path / "unbroken", *longer)
    assert raised["resumed_from_step"] == first["steps"] < raised["steps"] == unbroken["steps"]
    assert model_bytes(tmp_path / "raised") == model_bytes(tmp_path / "unbroken")


def test_a_damaged_model_is_exported_again(data, out):
    expected = model_bytes(out)
    flip_bit(out / "model.safetensors", -1)
    train(data, out, "--epochs", 2)
    assert model_bytes(out) == expected
