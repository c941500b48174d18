"""Which rows are validated on, when training stops, and which step is exported."""

import pytest
from harness import click_rows, predict, result, run, train, write_csv
from runs import EVERY_ROW, by_key, key_of, labels_of, logloss, metrics, train_words


@pytest.fixture
def valid(tmp_path):
    return write_csv(tmp_path / "valid.csv", click_rows(3000, seed=2))


def validations(out):
    lines = metrics(out, "logloss")
    return {line["step"]: line["value"] for line in lines if line["tags"] == {"split": "valid"}}


def test_early_stopping_exports_the_best_step_and_not_the_last(clicks, valid, tmp_path):
    out = tmp_path / "run"
    done = train(clicks, out, "--valid", valid)
    losses = validations(out)
    assert done["best_step"] == min(losses, key=losses.get) < done["steps"] == max(losses)
    assert (done["rows"], done["valid_rows"]) == (20_000, 3000)
    figures = result("eval", out, valid)
    assert figures["logloss"] == pytest.approx(done["valid_logloss"], abs=1e-6)
    assert figures["auc"] == pytest.approx(done["valid_auc"], abs=1e-6)

    train(clicks, tmp_path / "short", *EVERY_ROW, "--max-steps", done["best_step"])
    assert predict(out, valid) == predict(tmp_path / "short", valid)


def test_a_large_validation_is_exact_on_any_threads_and_workers(clicks, valid, tmp_path):
    """So many rows have their losses found in several rounds, and are sorted on threads."""
    flags = ["--model", "lr", "--valid", clicks, "--epochs", 1]
    layouts = [["--threads", 1], ["--threads", 3], ["--threads", 2, "--workers", 1]]
    runs = [train(valid, tmp_path / str(i), *flags, *each) for i, each in enumerate(layouts)]
    figures = result("eval", tmp_path / "0", clicks)
    assert {(done["valid_logloss"], done["valid_auc"]) for done in runs} == {
        (figures["logloss"], figures["auc"])
    }


@pytest.mark.parametrize("patience", [1, 4])
def test_patience_counts_validations_without_a_gain(clicks, tmp_path, patience):
    header, *rows = click_rows(2000, seed=2)
    opposite = write_csv(tmp_path / "v.csv", [header, *([1 - int(r[0]), *r[1:]] for r in rows)])
    flags = ["--model", "lr", "--valid", opposite, "--eval-every", 5, "--patience", patience]
    done = train(clicks, tmp_path / "run", *flags)
    assert (done["best_step"], done["steps"]) == (5, 5 + 5 * patience)
    assert list(validations(tmp_path / "run")) == list(range(5, done["steps"] + 1, 5))


def test_epochs_turn_early_stopping_off(clicks, tmp_path):
    stopped = train(clicks, tmp_path / "stopped")["epochs"]
    assert train(clicks, tmp_path / "run", "--epochs", stopped + 2)["epochs"] == stopped + 2


def test_with_no_validation_the_default_is_one_epoch(clicks, tmp_path):
    done = train(clicks, tmp_path, *EVERY_ROW)
    assert (done["rows"], done["valid_rows"], done["epochs"]) == (20_000, 0, 1)
    assert (done["valid_auc"], done["best_step"]) == (None, done["steps"])


def held_out(tmp_path, *flags):
    """The numbers of the rows, out of 2,000, whose own id fm never learned. It has no last pass."""
    rows = [["label", "id"], *([i % 2, f"row{i}"] for i in range(2000))]
    data, out = write_csv(tmp_path / "ids.csv", rows), tmp_path / "run"
    done = train(
        data, out, "--model", "fm", "--categorical", "id", "--epochs", 2, "--fresh", *flags
    )
    learned = by_key(out)
    unseen = [i for i in range(2000) if key_of("id", f"row{i}") not in learned]
    assert (done["rows"], done["valid_rows"]) == (2000 - len(unseen), len(unseen))
    return unseen


def test_a_random_holdout_is_spread_out_never_trained_on_and_follows_the_seed(tmp_path):
    unseen = held_out(tmp_path, "--holdout", 0.25)
    assert 200 < sum(i < 1000 for i in unseen) < 300
    assert 200 < sum(i >= 1000 for i in unseen) < 300
    assert held_out(tmp_path, "--holdout", 0.25, "--seed", 2) != unseen


def test_holdout_last_takes_exactly_the_last_rows(tmp_path):
    assert held_out(tmp_path, "--holdout-last", 0.15) == list(range(1700, 2000))


def test_validation_is_weighted(tmp_path):
    header, *rows = click_rows(2000)
    rows = [[*header, "w"], *([*row, 1 + 4 * int(row[0])] for row in rows)]
    data, out = write_csv(tmp_path / "data.csv", rows), tmp_path / "run"
    done = train(data, out, "--model", "fm", "--weight", "w", "--holdout-last", 0.25, "--epochs", 1)
    weights = [row[-1] for row in rows[-500:]]
    expected = logloss(labels_of(rows)[-500:], predict(out, data)[-500:], weights)
    assert done["valid_logloss"] == pytest.approx(expected, abs=1e-6)


def test_two_kinds_of_validation_are_refused(clicks, valid, tmp_path):
    words = train_words(clicks, tmp_path / "run", "--valid", valid, "--holdout", 0.2)
    assert "only one of --valid, --holdout" in run(*words, code=2).stderr


def test_lr_on_a_tiny_table_that_keeps_improving_stops_after_1000_epochs(tmp_path):
    data = write_csv(tmp_path / "a.csv", [["label", "x"], *([at % 2] * 2 for at in range(20))])
    flags = ("--valid", data, "--eval-every", 500, "--model", "lr")
    assert train(data, tmp_path / "run", *flags)["epochs"] == 1000


def test_a_tiny_table_that_keeps_improving_stops_after_100_epochs(tmp_path):
    data = write_csv(tmp_path / "a.csv", [["label", "x"], *([at % 2] * 2 for at in range(20))])
    flags = ("--valid", data, "--eval-every", 50, "--dim", 2)
    assert train(data, tmp_path / "run", *flags)["epochs"] == 100
    assert train(data, tmp_path / "run", *flags, "--epochs", 110)["resumed_from_step"] == 100
