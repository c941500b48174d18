"""Histories that --user, --item and --time build from the log, and that a model keeps."""

import random

import pytest
from harness import model_bytes, predict, result, run, train
from runs import key_of, tensors
from tables import save, spell
from test_memory import measures, train_within

EVENTS = ["--user", "user", "--item", "item", "--time", "time"]
QUICK = ["--epochs", 1, "--dim", 4, "--hidden", 8, "--holdout", 0]
HEADER = ["label", "user", "item", "time"]
START = 1_900_000_000


def events(count, users, seed=1, start=START):
    """Rows in no order, each at a time of its own."""
    draw = random.Random(seed)
    times = draw.sample(range(start, start + count), count)
    return [
        [draw.randrange(2), f"u{draw.randrange(users)}", f"i{draw.randrange(30)}", time]
        for time in times
    ]


LOG = events(800, 6)


def history(rows, user, time):
    earlier = sorted((t, item) for label, u, item, t in rows if label and u == user and t < time)
    return "|".join(item for _, item in earlier)


def stored(out):
    """Each user's key, with the time in seconds and the item's key of each of its events."""
    found = tensors(out)
    starts, rows = found["events.starts"].tolist(), found["events.rows"].tolist()
    return {
        key: [(time // 10**6, item) for time, item in rows[starts[n] : starts[n + 1]]]
        for n, key in enumerate(found["events.keys"].tolist())
    }


def expected(rows):
    kept = {}
    for _, user, item, time in sorted(rows, key=lambda row: row[3]):
        kept.setdefault(key_of("user", user), []).append((time, key_of("item", item)))
    return {user: listed[-256:] for user, listed in kept.items()}


def positives(rows):
    return [row for row in rows if row[0]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("histories")
    train(save(directory / "log.csv", [HEADER, *LOG]), directory / "run", *EVENTS, *QUICK)
    return directory / "run"


def scores(model, header, rows):
    return predict(model, "-", input=spell([header, *rows]))


def test_a_scored_row_sees_the_stored_events_before_its_time(model):
    given = [[*row, history(LOG, row[1], row[3])] for row in LOG]
    with_stored = scores(model, HEADER, LOG)
    assert with_stored == scores(model, [*HEADER, "history"], given)
    assert with_stored != scores(model, [*HEADER, "history"], [[*row, ""] for row in LOG])


def test_a_row_without_a_time_sees_the_latest_events_and_scored_rows_add_none(model):
    rows = [["u1", "i2"], ["u1", "i3"], ["new", "i2"], ["new", "i3"]]
    given = [[*row, history(LOG, row[0], 2 * START)] for row in rows]
    assert scores(model, HEADER[1:3], rows) == scores(model, ["user", "item", "history"], given)
    later = events(50, 6, seed=2, start=START + 1000)
    given = [[*row, history(LOG, row[1], row[3])] for row in later]
    assert scores(model, HEADER, later) == scores(model, [*HEADER, "history"], given)


def test_training_on_the_log_is_training_on_its_histories_written_out(model, tmp_path):
    given = [[*row, history(LOG, row[1], row[3])] for row in LOG]
    train(
        save(tmp_path / "log.csv", [[*HEADER, "history"], *given]),
        tmp_path / "run",
        *EVENTS,
        *QUICK,
    )
    assert scores(tmp_path / "run", HEADER, LOG) == scores(model, HEADER, LOG)


def test_rows_of_valid_add_no_events_and_are_scored_as_eval_scores_them(tmp_path):
    valid = save(tmp_path / "valid.csv", [HEADER, *events(200, 6, seed=2, start=START + 700)])
    flags = [*EVENTS, *QUICK[:-2], "--valid", valid]
    done = train(save(tmp_path / "log.csv", [HEADER, *LOG]), tmp_path / "run", *flags)
    assert stored(tmp_path / "run") == expected(positives(LOG))
    assert result("eval", tmp_path / "run", valid)["logloss"] == pytest.approx(
        done["valid_logloss"], rel=1e-6
    )


def test_with_a_target_every_row_is_an_event_and_the_latest_are_kept(tmp_path):
    rows = events(700, 2)
    data = save(tmp_path / "log.csv", [HEADER, *rows])
    run("train", data, "--target", "label", "--out", tmp_path / "run", *EVENTS, *QUICK)
    assert stored(tmp_path / "run") == expected(rows)


def test_init_from_merges_the_events_and_takes_a_repeated_one_once(model, tmp_path):
    new = events(100, 9, seed=2, start=START + 1000)
    data = save(tmp_path / "log.csv", [HEADER, *LOG[:100], *new])
    train(data, tmp_path / "run", "--init-from", model, "--epochs", 1)
    assert stored(tmp_path / "run") == expected(positives(LOG + new))


def test_histories_are_hidden_only_if_validation_has_users_without_one(model, tmp_path):
    """The new log has only u0. One validation, at the end, leaves the weights as they are."""
    log = save(tmp_path / "log.csv", [HEADER, *events(200, 1, start=START + 1000)])

    def continued(name, user, *given):
        rows = [[label, user, "i1", START + 2000, *given] for label in (0, 1)]
        valid = save(tmp_path / "valid.csv", [[*HEADER, "history"][: len(rows[0])], *rows])
        flags = ["--init-from", model, "--valid", valid, "--epochs", 1, "--eval-every", 1000]
        train(log, tmp_path / name, *flags)
        return predict(tmp_path / name, log)

    never_hidden = continued("trained", "u0")
    assert continued("stored", "u1") == never_hidden
    assert continued("given", "new", "i2|i3") == never_hidden
    assert continued("new", "new") != never_hidden


def test_a_log_whose_events_have_no_users_gives_a_model_with_no_histories(tmp_path):
    rows = [[label, "" if label else user, *rest] for label, user, *rest in LOG]
    train(save(tmp_path / "log.csv", [HEADER, *rows]), tmp_path / "run", *EVENTS, *QUICK)
    assert stored(tmp_path / "run") == {}
    assert len(scores(tmp_path / "run", HEADER, LOG[:3])) == 3


def test_a_skipped_row_is_no_event(tmp_path):
    data = save(tmp_path / "log.csv", [HEADER, [1, "u1", "i1", "soon"], *LOG, [1, "u1", "i1", ""]])
    done = train(data, tmp_path / "run", *EVENTS, *QUICK, "--skip-bad-rows")
    assert done["skipped_rows"] == 2
    assert stored(tmp_path / "run") == expected(positives(LOG))


@pytest.mark.slow
@measures
def test_a_log_larger_than_memory_gives_the_same_model(tmp_path):
    rows = events(1_000_000, 3000)
    data = save(
        tmp_path / "log.csv",
        [
            HEADER,
            *([int(n % 10 > 0), *row[1:3], row[3] // 1000 * 1000] for n, row in enumerate(rows)),
        ],
    )
    flags = [*EVENTS, "--dim", 4, "--hidden", 8, "--max-steps", 20, "--holdout", 0.001]
    code, log = train_within(74, data, tmp_path / "small", *flags, "--threads", 2)
    assert code == 0, log
    train(data, tmp_path / "large", *flags, "--threads", 1)
    assert model_bytes(tmp_path / "small") == model_bytes(tmp_path / "large")


def test_a_log_without_events_gets_a_warning_unless_its_rows_have_histories(tmp_path):
    rates = [[0.1 + label / 10, *rest] for label, *rest in LOG]
    flags = ["--label", "label", *EVENTS, *QUICK, "--out", tmp_path / "run", "--fresh"]
    bare = save(tmp_path / "bare.csv", [HEADER, *rates])
    assert "every history is empty" in run("train", bare, *flags).stderr
    listed = [[*HEADER, "history"], *([*row, "i1|i2"] for row in rates)]
    assert "warning" not in run("train", save(tmp_path / "listed.csv", listed), *flags).stderr
