"""Each learning flag has its effect, and the defaults learn real and awkward tables."""

import csv
import io
import random
import subprocess
from collections import Counter

import numpy as np
import pytest
from harness import ADULT, ROOT, click_rows, predict, result, run, train, write_csv
from runs import EVERY_ROW, MODELS, by_key, key_of, tensors, train_words

FULL_ADULT = ROOT.parent / "shared" / "data" / "adult"


def weighted(path, positive, negative):
    """Half of the rows are positive, and no feature says which."""
    rows = ([i % 2, "ab"[i // 2 % 2], positive if i % 2 else negative] for i in range(4000))
    return write_csv(path, [["label", "kind", "w"], *rows])


def test_weights_move_predictions_to_the_weighted_rate(tmp_path):
    data, out = weighted(tmp_path / "data.csv", 3, 1), tmp_path / "run"
    train(data, out, "--weight", "w", "--model", "lr", "--epochs", 5, *EVERY_ROW)
    assert predict(out, data) == pytest.approx([0.75] * 4000, abs=0.02)


def test_the_unit_of_weights_does_not_matter(tmp_path):
    for unit in (1, 1024):
        data = weighted(tmp_path / "data.csv", 3 * unit, unit)
        train(data, tmp_path / str(unit), "--weight", "w", *EVERY_ROW)
    assert predict(tmp_path / "1", data) == predict(tmp_path / "1024", data)


@pytest.mark.parametrize("optimizer", ["adagrad", "ftrl"])
def test_l2_shrinks_the_weights(clicks, tmp_path, optimizer):
    norms = []
    for l2 in (0, 5, 100):
        flags = ["--model", "fm", "--optimizer", optimizer, "--l2", l2, *EVERY_ROW]
        train(clicks, tmp_path / str(l2), *flags)
        norms.append(np.linalg.norm(tensors(tmp_path / str(l2))["ids.weights"]))
    assert norms[0] > norms[1] > 1.5 * norms[2]


def test_ftrl_holds_weak_weights_at_zero_and_still_learns(clicks, tmp_path):
    zeros = {}
    for optimizer in ("adagrad", "ftrl"):
        out = tmp_path / optimizer
        train(clicks, out, "--model", "lr", "--optimizer", optimizer, "--l1", 3, *EVERY_ROW)
        zeros[optimizer] = np.mean(tensors(out)["ids.weights"] == 0)
        assert result("eval", out, clicks)["auc"] > 0.72
    assert zeros["adagrad"] == 0
    assert zeros["ftrl"] > 0.15


def test_dropout_slows_memorising_and_is_off_when_predicting(tmp_path):
    rows = click_rows(2000)
    data, losses = write_csv(tmp_path / "data.csv", rows), []
    for dropout in (0, 0.7):
        out = tmp_path / str(dropout)
        train(data, out, "--dropout", dropout, "--dense-rate", 0.01, "--epochs", 8, *EVERY_ROW)
        losses.append(result("eval", out, data)["logloss"])
    assert losses[1] > 1.2 * losses[0]
    same = predict(out, write_csv(tmp_path / "same.csv", [rows[0], *[rows[1]] * 50]))
    assert max(same) - min(same) < 1e-6


@pytest.mark.parametrize("least", [2, 5])
def test_min_count_admits_the_ids_in_that_many_training_rows(tmp_path, least):
    draw = random.Random(4)
    rows = [
        [i % 2, f"u{draw.randrange(900)}", [f"t{draw.randrange(1500)}"] * 2 + [f"t{i % 700}"]]
        for i in range(3000)
    ]
    counts = Counter()
    for _, user, tags in rows[:2400]:
        counts.update({key_of("user", user), *(key_of("tags", tag) for tag in tags)})
    lines = [["label", "user", "tags"], *([*row[:2], "|".join(row[2])] for row in rows)]
    flags = ["--multi", "tags", "--min-count", least, "--holdout-last", 0.2, "--epochs", 3]
    train(write_csv(tmp_path / "data.csv", lines), tmp_path / "run", *flags)
    assert {least - 1, least} <= set(counts.values())
    assert set(by_key(tmp_path / "run")) == {key for key, rows in counts.items() if rows >= least}


@pytest.mark.parametrize("flags", [[], [*EVERY_ROW, "--epochs", 3]], ids=["holdout", "none"])
def test_divergence_is_an_error_and_leaves_no_model(clicks, tmp_path, flags):
    wild = ["--learning-rate", 1e6, "--dense-rate", 1e6, "--hidden", "32,32,32,32,32,32"]
    failed = run(*train_words(clicks, tmp_path, *wild, *flags), code=2)
    assert "diverged" in failed.stderr
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize("model", MODELS)
def test_defaults_learn_the_bundled_adult_sample(tmp_path, model):
    text = subprocess.check_output(["zstd", "-dc", ADULT], text=True)
    header, *rows = csv.reader(io.StringIO(text))
    test = write_csv(tmp_path / "test.csv", [header, *rows[::5]])
    del rows[::5]
    train(write_csv(tmp_path / "train.csv", [header, *rows]), tmp_path / "run", "--model", model)
    assert result("eval", tmp_path / "run", test)["auc"] > 0.92


@pytest.mark.skipif(not FULL_ADULT.is_dir(), reason="Adult's test set is not beside the checkout")
def test_defaults_reach_an_auc_of_925_on_adults_test_set(tmp_path):
    train(FULL_ADULT / "train.csv", tmp_path)
    assert result("eval", tmp_path, FULL_ADULT / "test.csv")["auc"] >= 0.925


@pytest.mark.parametrize("model", ["fm", "deepfm"])
def test_defaults_go_on_for_as_long_as_a_small_categorical_table_needs(tmp_path, model):
    """The label is a product of two columns' hidden signs, so neither tells anything alone."""
    draw = random.Random(5)
    rows = []
    for _ in range(4000):
        left, right, noise = draw.randrange(60), draw.randrange(60), draw.randrange(5)
        label = (left + right + (draw.random() < 0.05)) % 2
        rows.append([label, f"l{left}", f"r{right}", f"n{noise}"])
    header = ["label", "left", "right", "noise"]
    data = write_csv(tmp_path / "train.csv", [header, *rows[:2000]])
    test = write_csv(tmp_path / "test.csv", [header, *rows[2000:]])
    train(data, tmp_path / "once", "--model", model, "--epochs", 1)
    assert train(data, tmp_path / "run", "--model", model)["epochs"] > 5
    assert result("eval", tmp_path / "once", test)["auc"] < 0.7
    assert result("eval", tmp_path / "run", test)["auc"] > 0.93
