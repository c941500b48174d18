"""Training two towers from a log of events. test_zoo.py has their bytes under faults."""

import json
import os
import random
import signal

import pytest
from harness import checkpoint_steps, model_bytes, result, run, write_csv
from tastes import GENRES, event_rows, items_of, read_lists

from cluster import cluster_fixture, pids  # noqa: F401

IDS = ["--user", "user", "--item", "item"]
TIMED = [*IDS, "--time", "time"]
QUICK = ["--dim", 8, "--epochs", 4, "--threads", 1]


def fit(log, out, *flags):
    return result("train", log, "--out", out, *flags)


def lists(out, *args):
    return {
        user: items_of(found)
        for user, found in read_lists(run("recommend", out, *args).stdout).items()
    }


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("towers") / "events.csv", event_rows())


@pytest.mark.parametrize("columns", [IDS, TIMED], ids=["no-times", "times"])
def test_with_no_flags_it_stops_by_itself_well_above_popularity(columns, log, tmp_path):
    done = run("train", log, "--out", tmp_path, *columns, "--json")
    found = json.loads(done.stdout)
    assert "training two-tower" in done.stderr
    assert "popularity ndcg" in done.stderr
    assert "warning" not in done.stderr
    assert found["rows"] + found["valid_rows"] == len(event_rows()) - 1
    assert found["valid_ndcg"] > 2 * found["popularity_ndcg"] > 0
    assert found["best_step"] < found["steps"]
    again = fit(log, tmp_path, *columns)  # Its figures now come from the checkpoint.
    assert all(again[key] == found[key] for key in ("valid_recall", "popularity_ndcg"))


@pytest.mark.parametrize("columns", [IDS, TIMED], ids=["no-times", "times"])
def test_validation_measures_what_eval_does(columns, tmp_path):
    header, *rows = event_rows()
    lasts = list({row[0]: row for row in rows}.values())
    log = write_csv(tmp_path / "log.csv", [header, *(row for row in rows if row not in lasts)])
    valid = write_csv(tmp_path / "valid.csv", [header, *lasts])
    trained = fit(log, tmp_path / "run", *columns, *QUICK, "--valid", valid)
    scored = result("eval", tmp_path / "run", valid)
    assert trained["valid_rows"] == len(lasts)
    for name in "recall", "ndcg":
        assert trained[f"valid_{name}"] == pytest.approx(scored[name], abs=1e-9)
        assert trained[f"popularity_{name}"] == pytest.approx(scored[f"popularity_{name}"])


def test_times_teach_it_what_comes_next(tmp_path):
    """Each user walks round a ring of items. Without times, either end may be the next."""
    draw = random.Random(1)
    walks = {f"u{user}": draw.randrange(60) for user in range(500)}
    rows = [[user, (first + at) % 60, at] for user, first in walks.items() for at in range(8)]
    draw.shuffle(rows)
    log = write_csv(tmp_path / "log.csv", [["user", "item", "time"], *rows])
    hits = []
    for name, columns in ("times", TIMED), ("none", IDS):
        fit(log, tmp_path / name, *columns, "--dim", 16, "--epochs", 6, "--threads", 1)
        top = lists(tmp_path / name, "--top", 1)
        hits.append(sum(top[user] == [str((first + 8) % 60)] for user, first in walks.items()))
    assert hits[0] > 450
    assert hits[1] < 350


def test_the_order_of_the_file_and_its_other_columns_change_no_list(log, tmp_path):
    header, *rows = event_rows()
    other = [[*header, "note"], *([*row, at % 3] for at, row in enumerate(reversed(rows)))]
    other += [["", "i5", 1, 0], ["u1", "", 1, 0]]
    fit(log, tmp_path / "plain", *TIMED, *QUICK)
    words = [write_csv(tmp_path / "other.csv", other), "--out", tmp_path / "other", *TIMED, *QUICK]
    assert "leaving out 2 rows with no user or no item" in run("train", *words).stderr
    assert lists(tmp_path / "other") == lists(tmp_path / "plain")


def test_weights_and_repeats_count_alike_and_in_any_unit(tmp_path):
    """Half of each genre's users have two more items, and the first of them five times as much."""
    header, *rows = ([*row[:2], 1] for row in event_rows())
    extras = [f"u{user}" for user in range(400) if user // GENRES % 2]
    weighted = rows + [[u, item, n] for u in extras for item, n in (("much", 5), ("little", 1))]
    logs = {
        "weighted": weighted,
        "scaled": [[user, item, weight * 1024] for user, item, weight in weighted],
        "repeated": [[user, item, 1] for user, item, weight in weighted for _ in range(weight)],
    }
    found = {}
    for name, events in logs.items():
        log = write_csv(tmp_path / f"{name}.csv", [[*header[:2], "plays"], *events])
        fit(log, tmp_path / name, *IDS, *QUICK, *["--weight", "plays"] * (name != "repeated"))
        found[name] = lists(tmp_path / name, "--top", 200)
    assert found["weighted"] == found["scaled"] == found["repeated"]
    unseen = [items for items in found["weighted"].values() if "much" in items]
    assert len(unseen) == 400 - len(extras)
    assert sum(items.index("much") < items.index("little") for items in unseen) > 0.9 * len(unseen)


@pytest.mark.parametrize("columns", [IDS, TIMED], ids=["no-times", "times"])
def test_a_row_that_repeats_is_one_event_in_histories_and_in_popularity(columns, tmp_path):
    """Some rows are logged several times, as a log that has only dates has them."""
    header, *rows = event_rows()
    counted = [[*row, 9 if row[1].endswith("9") else 1] for row in rows]
    repeated = [[*row[:3], 1] for row in counted for _ in range(row[3])]
    users = write_csv(tmp_path / "users.csv", [["user"], ["stranger"], *(r[:1] for r in rows[::9])])
    found = []
    for name, events in ("counted", counted), ("repeated", repeated):
        log = write_csv(tmp_path / f"{name}.csv", [[*header, "plays"], *events])
        fit(log, tmp_path / name, *columns, *QUICK, "--weight", "plays")
        assert result("inspect", tmp_path / name)["events"] == len(rows)
        found.append(run("recommend", tmp_path / name, users).stdout)
    assert found[0] == found[1]


def test_an_item_that_is_had_again_is_held_out_with_its_repeats(tmp_path):
    """Each user's last new item is random, so only a leak could tell it."""
    draw = random.Random(1)
    rows = [["user", "item", "time"]]
    for user in range(400):
        items = draw.sample(range(200), 6)
        rows += [[user, item, at] for at, item in enumerate(items + items[::-1])]
    log = write_csv(tmp_path / "log.csv", rows)
    found = fit(log, tmp_path / "run", *TIMED, "--epochs", 6, "--holdout", 0.5)
    assert (found["rows"], found["valid_rows"]) == (400 * 12 - 2 * 200, 200)
    assert found["valid_recall"] < 0.15


@pytest.mark.parametrize("columns", [IDS, TIMED], ids=["no-times", "times"])
def test_it_goes_on_with_new_users_and_items_without_the_old_log(columns, log, tmp_path):
    """The new log has only new users of genre 1, who each have a new item, and one old user."""
    header, *rows = event_rows()
    later = [[f"new-{u}", item, at] for u, item, at in rows if int(u[1:]) % GENRES == 1]
    later += [[user, "fresh", 5] for user in {row[0] for row in later}] + [["u7", "fresh", 99]]
    fit(log, tmp_path / "first", *columns, *QUICK)
    later_log = write_csv(tmp_path / "later.csv", [header, *later])
    fit(later_log, tmp_path / "next", "--init-from", tmp_path / "first", "--epochs", 8)

    top = lists(tmp_path / "next")
    assert set(top) == {row[0] for row in rows + later}
    assert not any(item in top[user] for user, item, _ in rows + later)
    gets_it = [
        sum("fresh" in top[f"u{user}"] for user in range(genre, 396, GENRES)) / 66
        for genre in range(GENRES)
    ]
    assert gets_it[1] > 0.8
    assert max(gets_it[2:]) < 0.3


@pytest.mark.parametrize("columns", [IDS, TIMED], ids=["no-times", "times"])
def test_no_event_that_the_parent_has_learned_is_held_out(columns, log, tmp_path):
    """The new log is the old one, and one more event for each of 30 users."""
    fit(log, tmp_path / "first", *columns, *QUICK)
    longer = event_rows() + [[f"u{user}", "fresh", 99] for user in range(30)]
    flags = ["--init-from", tmp_path / "first", "--epochs", 1]
    found = fit(write_csv(tmp_path / "longer.csv", longer), tmp_path / "next", *flags)
    assert found["valid_rows"] == 29  # An item keeps its last event.
    same = run("train", log, "--out", tmp_path / "same", *flags)
    assert "too few events that the model of --init-from lacks" in same.stderr


def test_tune_searches_its_settings(log, tmp_path):
    flags = [*IDS, "--epochs", 2, "--tune", 3]
    done = run("train", log, "--out", tmp_path / "one", *flags, "--threads", 1)
    assert "valid ndcg" in done.stderr
    assert any(f"--dim {dim}" in done.stderr for dim in (64, 192, 256))
    fit(log, tmp_path / "three", *flags, "--threads", 3)
    assert model_bytes(tmp_path / "one") == model_bytes(tmp_path / "three")
    on_workers = run("train", log, "--out", tmp_path / "workers", *flags, "--workers", 2)
    assert "2 workers took 3 of 3 trials" in on_workers.stderr
    assert model_bytes(tmp_path / "workers") == model_bytes(tmp_path / "one")


@pytest.mark.parametrize("cache", ["off", "on"])
def test_async_workers_learn_it_too(log, tmp_path, cache):
    found = fit(log, tmp_path, *IDS, *QUICK, "--workers", 2, "--mode", "async", "--cache", cache)
    assert found["valid_ndcg"] > 2 * found["popularity_ndcg"]


def test_members_that_are_killed_among_validations_change_nothing(cluster, log, tmp_path):
    words = ["train", log, *IDS, "--dim", 8, "--batch", 128, "--slice", 32, "--eval-every", 2]
    words += ["--epochs", 10**6]
    members = ["--servers", 2, "--workers", 2, "--checkpoint-every", "10steps"]
    cluster.coordinator = cluster.start(*words, "--out", cluster.out, *members)
    for role in "worker", "server":
        victim = pids(cluster.wait_for_progress(15), role)[0]
        os.kill(victim, signal.SIGKILL)
        cluster.wait_for_status(lambda now, lost=victim, of=role: lost not in pids(now, of), "that")
    cluster.wait_for_progress(15)
    cluster.stop()
    words += ["--max-steps", checkpoint_steps(cluster.out)[-1] + 3]
    run(*words, "--out", cluster.out, *members)
    run(*words, "--out", tmp_path / "unbroken", "--threads", 1)
    assert model_bytes(cluster.out) == model_bytes(tmp_path / "unbroken")


def test_a_log_too_small_to_validate_on_still_gives_a_model(tmp_path):
    log = write_csv(tmp_path / "log.csv", [["user", "item"], *map(list, ("ax", "ay", "bx"))])
    assert "too few events" in run("train", log, "--out", tmp_path / "run", *IDS).stderr
    assert lists(tmp_path / "run") == {"b": ["y"]}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "two-tower", "--user", "user"], "needs --user COL and --item COL"),
        (["--user", "user"], "to recommend items from a log of events, give --user COL and --item"),
        ([*IDS, "--model", "two-tower", "--label", "time"], "cannot take --label"),
        ([*IDS, "--holdout-last", 0.1], "cannot take --holdout-last"),
        ([*IDS, "--min-count", 2], "cannot take --min-count"),
        ([*IDS, "--no-shuffle"], "cannot take --no-shuffle"),
        ([*IDS, "--slice", 5000], "takes a --slice of 2 to 4,096 rows"),
        ([*IDS, "--numeric", "time"], "two-tower reads only the user, item, time and weight"),
        ([*IDS, "--max-memory", "20M"], "memory"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused_by_name(flags, message, log, tmp_path):
    done = run("train", log, "--out", tmp_path / "run", *flags, code=None)
    assert message in done.stderr
    assert done.returncode != 0
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (["a,,1", ",x,1"], [], 'no row has both a user in column "user" and an item'),
        (["a,x,1", "a,x,1", "b,y,1"], [], 'no user in column "user" has two different items'),
        (["a,x,0", "a,y,0"], ["--weight", "w"], 'the weights in column "w" add up to zero'),
        (["a,x,1", "a,y,1"], ["--valid", "log.csv"], "no row of --valid has a user with events"),
    ],
)
def test_a_log_with_nothing_to_learn_is_refused(rows, flags, message, tmp_path):
    (tmp_path / "log.csv").write_text("\n".join(["user,item,w", *rows, ""]))
    done = run("train", "log.csv", "--out", "run", *IDS, *flags, code=2, cwd=tmp_path)
    assert message in done.stderr
