"""--init-from and --expire-after: yesterday's model on today's data."""

import numpy as np
import pytest
from harness import click_rows, model_bytes, predict, result, run, train, write_csv
from runs import EVERY_ROW, MODELS, by_key, key_of, metadata, snapshot, train_words
from tables import ROWS, fields, fit, spell, with_column


def day(path, users, repeats=20):
    """Odd users always click."""
    rows = ([user % 2, f"u{user}"] for _ in range(repeats) for user in users)
    return write_csv(path.with_suffix(".csv"), [["label", "user"], *rows])


def without_profiles(out):
    schema = metadata(out, "schema")
    return {**schema, "fields": [{**field, "profile": None} for field in schema["fields"]]}


def users_in(out):
    known = by_key(out)
    return {user for user in range(400) if key_of("user", f"u{user}") in known}


@pytest.mark.parametrize("model", MODELS)
def test_a_day_with_half_new_ids_scores_finitely_and_is_then_learned(tmp_path, model):
    monday, tuesday = tmp_path / "monday", tmp_path / "tuesday"
    train(day(monday, range(200)), monday, "--model", model, *EVERY_ROW)
    today, before = day(tuesday, range(100, 300)), snapshot(monday)
    assert all(0 < probability < 1 for probability in predict(monday, today))
    assert result("eval", monday, day(tmp_path / "new", range(200, 300)))["auc"] == 0.5

    result("train", today, "--init-from", monday, "--out", tuesday, *EVERY_ROW)
    assert result("eval", tuesday, day(tmp_path / "all", range(300)))["auc"] > 0.99
    old, new = by_key(monday), by_key(tuesday)
    for key in (key_of("user", f"u{user}") for user in range(100)):
        assert np.array_equal(old[key], new[key])
    assert snapshot(monday) == before


@pytest.mark.parametrize("first", ["adagrad", "ftrl"])
@pytest.mark.parametrize("second", ["adagrad", "ftrl"])
def test_training_starts_from_the_parents_weights_and_bins(clicks, tmp_path, first, second):
    parent, child = tmp_path / "parent", tmp_path / "child"
    settings = ["--dim", 4, "--l2", 0.2, "--dense-rate", 0.001]
    train(clicks, parent, "--optimizer", first, *settings, "--epochs", 2)
    today = write_csv(tmp_path / "today.csv", click_rows(2000, seed=2))
    train(today, child, "--init-from", parent, "--optimizer", second, "--max-steps", 1)
    assert without_profiles(child) == without_profiles(parent)
    assert metadata(child, "settings").items() >= {"dim": "4", "l2": "0.2"}.items()
    moved = np.subtract(predict(child, today), predict(parent, today))
    assert 0 < np.abs(moved).mean() < 0.02


def test_an_id_expires_after_that_many_runs_in_a_row_without_it(tmp_path):
    always, gone, back = set(range(10)), set(range(10, 20)), set(range(20, 30))
    days = [always | gone | back, always, always | back, always, always]
    kept = [always | gone | back, always | gone | back, always | back, always | back, always]
    parent = []
    for number, (users, expected) in enumerate(zip(days, kept, strict=True)):
        out = tmp_path / str(number)
        done = train(day(out, sorted(users)), out, *parent, "--expire-after", 2, *EVERY_ROW)
        assert (users_in(out), done["ids"]) == (expected, len(expected))
        parent = ["--init-from", out]


def test_min_count_bars_only_ids_that_the_parent_lacks(tmp_path):
    monday, tuesday = tmp_path / "monday", tmp_path / "tuesday"
    train(day(monday, range(100)), monday, *EVERY_ROW)
    today = day(tuesday, [*range(90, 120), *range(95, 105)], repeats=2)
    train(today, tuesday, "--init-from", monday, "--min-count", 3, *EVERY_ROW)
    assert users_in(tuesday) == set(range(105))


def test_a_continued_run_resumes_exactly_on_any_threads(clicks, tmp_path):
    train(clicks, tmp_path / "parent", "--max-steps", 3)
    flags = ["--init-from", tmp_path / "parent", "--expire-after", 1, *EVERY_ROW]
    train(clicks, tmp_path / "broken", *flags, "--max-steps", 2, "--threads", 5)
    for name, threads in (("broken", 2), ("unbroken", 1)):
        train(clicks, tmp_path / name, *flags, "--max-steps", 6, "--threads", threads)
    assert model_bytes(tmp_path / "broken") == model_bytes(tmp_path / "unbroken")


def test_another_shape_or_another_parent_is_refused(clicks, tmp_path):
    train(clicks, tmp_path / "parent", "--max-steps", 3)
    words = train_words(clicks, tmp_path / "run", "--init-from", tmp_path / "parent", "--epochs", 1)
    assert "--dim 8: the model of --init-from has 16" in run(*words, "--dim", 8, code=2).stderr
    assert "--model fm: the model of --init-from" in run(*words, "--model", "fm", code=2).stderr
    run(*words)
    train(clicks, tmp_path / "parent", "--max-steps", 3, "--seed", 2, "--fresh")
    assert "--init-from does not give the same model" in run(*words, code=2).stderr


def test_only_flags_that_the_user_gave_are_warned_of(clicks, tmp_path):
    train(clicks, tmp_path / "parent", "--model", "lr", "--optimizer", "ftrl", "--max-steps", 3)
    flags = ["--init-from", tmp_path / "parent", "--optimizer", "adagrad", "--dim", 8]
    log = run(*train_words(clicks, tmp_path / "run", *flags)).stderr
    assert "--dim has no effect with lr" in log
    assert "--l1" not in log


@pytest.mark.parametrize(
    ("name", "cell", "kind"),
    [("price", "0", "number"), ("price", "", "number"), ("city", "0", "category")],
)
def test_a_column_that_did_not_vary_is_learned_once_it_does(name, cell, kind, tmp_path):
    dead = spell(with_column(ROWS, name, lambda _: cell))
    fit(tmp_path / "first", "-", input=dead)
    fit(tmp_path / "second", "-", "--init-from", tmp_path / "first", input=dead)
    log = fit(tmp_path / "third", "-", "--init-from", tmp_path / "second", input=spell(ROWS)).stderr
    fit(tmp_path / "alone", "-", input=spell(ROWS))
    assert fields(tmp_path / "third")[name] == fields(tmp_path / "alone")[name]
    assert fields(tmp_path / "third")[name]["kind"] == kind
    assert "it did not vary for the earlier model" in log
    assert "warning" not in log


def test_a_column_that_is_empty_for_one_day_keeps_its_bins(tmp_path):
    fit(tmp_path / "first", "-", input=spell(ROWS))
    empty = spell(with_column(ROWS, "price", lambda _: ""))
    fit(tmp_path / "second", "-", "--init-from", tmp_path / "first", input=empty)
    later = spell(click_rows(400, seed=2))
    log = fit(tmp_path / "third", "-", "--init-from", tmp_path / "second", input=later).stderr
    assert without_profiles(tmp_path / "third") == without_profiles(tmp_path / "first")
    assert "warning" not in log
