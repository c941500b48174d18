"""`muster recommend`: its lists, the users that it takes, and its output."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
from harness import command, model_bytes, result, run, train, write_csv
from tastes import COLUMNS, GENRE_OF, GENRES, NEW_ITEMS, USERS, items_of, read_lists, read_table
from test_memory import MEASURE, measures


def vectors_of(model, directory):
    """The exported vectors, by column and then by id."""
    run("export", model.run, "--embeddings", directory / "vectors.csv")
    vectors = {"buyer_id": {}, "sku": {}}
    for row in read_table((directory / "vectors.csv").read_text()):
        vectors[row["column"]][row["value"]] = np.array(json.loads(row["vector"]))
    return vectors


def assert_best(found, query, vectors, left_out):
    scores = {item: vector @ query for item, vector in vectors.items() if item not in left_out}
    best = sorted(scores.values(), reverse=True)[: len(found)]
    assert [score for _, score in found] == pytest.approx(best, abs=1e-5)
    assert [scores[item] for item in items_of(found)] == pytest.approx(best, abs=1e-5)
    assert len(set(items_of(found))) == len(found)


def test_every_user_gets_the_best_unseen_items_by_the_exported_vectors(towers, tmp_path):
    vectors = vectors_of(towers, tmp_path)
    assert sorted(vectors["sku"]) == towers.items  # Each is spelled as the data had it.
    printed = run("recommend", towers.run).stdout
    assert printed.startswith("user,rank,item,score\n")
    lists, with_seen = read_lists(printed), towers.recommend("--include-seen", "--top", 3)
    assert list(lists) == [f"u{i}" for i in range(USERS)]
    for user, found in lists.items():
        assert (len(found), len(with_seen[user])) == (10, 3)
        assert_best(found, vectors["buyer_id"][user], vectors["sku"], towers.histories[user])
        assert_best(with_seen[user], vectors["buyer_id"][user], vectors["sku"], [])
    in_genre = [GENRE_OF.get(lists[f"u{i}"][0][0], 1) == i % GENRES for i in range(USERS)]
    assert np.mean(in_genre) > 0.9

    (alike,) = towers.recommend("--like", "7", "--top", 5).values()
    assert_best(alike, np.append(vectors["sku"]["7.0"][:-1], 0), vectors["sku"], ["7.0"])


def test_lists_do_not_depend_on_threads_top_or_the_other_users(timed_towers, tmp_path):
    everything = timed_towers.recommend("--top", 10**9, "--threads", 3)
    for user, found in everything.items():
        assert sorted(items_of(found) + timed_towers.histories[user]) == timed_towers.items
    # More rows than one batch takes, with unknown users among them.
    users = [f"u{random.Random(i).randrange(USERS + 40)}" for i in range(4000)]
    asked = write_csv(tmp_path / "users.csv", [["buyer id"], *([user] for user in users)])
    printed = run("recommend", timed_towers.run, asked, "--top", 2, "--threads", 1).stdout
    assert printed == run("recommend", timed_towers.run, asked, "--top", 2, "--threads", 3).stdout
    rows = read_table(printed)
    assert [row["user"] for row in rows[::2]] == users
    for row in rows:
        known = everything.get(row["user"])
        assert (row["score"] == "") == (known is None)
        assert known is None or known[int(row["rank"]) - 1] == (row["item"], float(row["score"]))


def test_items_with_no_events_are_found_by_their_columns_and_tie_in_one_order(timed_towers):
    lists = timed_towers.recommend("--top", 1000)
    orders = set()
    for found in lists.values():
        new = [(item, score) for item, score in found if item in NEW_ITEMS]
        assert len({score for _, score in new}) == 1
        orders.add(tuple(items_of(new)))
    assert len(orders) == 1
    score_for = {user: dict(found)["new-a"] for user, found in lists.items()}
    fans = [score_for[f"u{i}"] for i in range(1, USERS, GENRES)]
    assert np.mean(fans) > np.mean(list(score_for.values())) + 0.2


def test_a_given_history_replaces_the_stored_one_and_both_are_seen(towers, tmp_path):
    stored = towers.recommend()
    rows = [[user, json.dumps(towers.histories[user])] for user in ("u0", "u1", "u2")]
    same = write_csv(tmp_path / "same.csv", [["buyer_id", "history"], *rows])
    assert towers.recommend(same) == {user: stored[user] for user, _ in rows}

    other = [["buyer_id", "history"], ["u1", "i41|nothing|i42|i43|i44|i45"]]
    done = run("recommend", towers.run, write_csv(tmp_path / "other.csv", other), "--top", 1000)
    assert "1 of the 6 items in the histories are unknown" in done.stderr
    (found,) = read_lists(done.stdout).values()
    seen = {*towers.histories["u1"], "i41", "i42", "i43", "i44", "i45"}
    assert set(items_of(found)) == set(towers.items) - seen
    assert found[:10] != stored["u1"]


def test_a_file_of_histories_alone_numbers_its_users(plain_towers):
    lists = plain_towers.recommend("-", "--list-separator", "^", input=b"history\ni21^i22\ni101\n")
    assert {user: GENRE_OF[found[0][0]] for user, found in lists.items()} == {"1": 1, "2": 5}


def test_a_time_hides_the_events_from_then_on(timed_towers, tmp_path):
    earlier = json.dumps(timed_towers.histories["u7"][:2])
    timed = write_csv(tmp_path / "timed.csv", [["buyer_id", "at"], ["u7", 2]])
    given = write_csv(tmp_path / "given.csv", [["buyer_id", "history"], ["u7", earlier]])
    flags = ["--include-seen", "--top", 1000]
    assert timed_towers.recommend(timed, *flags) == timed_towers.recommend(given, *flags)
    found = items_of(timed_towers.recommend(timed, "--top", 1000)["u7"])
    assert sorted(found + json.loads(earlier)) == timed_towers.items


def test_users_of_whom_nothing_is_known_get_popular_items_and_are_told(towers, tmp_path):
    rows = [["buyer_id", "history"], ["stranger", ""], ["u1", ""], ["", "nothing"], ["u2", "i50"]]
    asked, out = write_csv(tmp_path / "users.csv", rows), tmp_path / "lists.csv"
    done = run("recommend", towers.run, asked, "--out", out, "--json")
    assert "3 of the 4 users are unknown or have no history" in done.stderr
    figures = {"users": 4, "popular_users": 3, "skipped_rows": 0, "exact": True}
    assert json.loads(done.stdout) == figures
    lists, counts = read_lists(out.read_text()), towers.popularity()
    for user in ("stranger", "u1", ""):
        allowed = [n for item, n in counts.items() if item not in towers.histories.get(user, [])]
        assert [counts[item] for item, _ in lists[user]] == sorted(allowed, reverse=True)[:10]
        assert {score for _, score in lists[user]} == {None}
    assert None not in dict(lists["u2"]).values()


def test_formulas_are_warned_of_or_escaped(plain_towers):
    asked = {"input": b"buyer_id\n@cmd\n"}
    done = run("recommend", plain_towers.run, "-", "--top", 1000, **asked)
    assert f"would run {len(plain_towers.items) + 1} of the cells as formulas" in done.stderr
    assert "=1+1" in items_of(read_lists(done.stdout)["@cmd"])
    done = run("recommend", plain_towers.run, "-", "--top", 1000, "--escape-formulas", **asked)
    assert "formulas" not in done.stderr
    assert "'=1+1" in items_of(read_lists(done.stdout)["'@cmd"])


@pytest.mark.parametrize(
    ("users", "flags", "message"),
    [
        ("u1\nu2\n", [], 'has no column "buyer_id"; its columns are: u1 (for a file with no'),
        ("buyer_id,at\nu1,3\nu2,soon\n", [], "line 3, column 2 (at): expected a time"),
        ("buyer_id\nu1\n", ["--like", "i9"], "takes no USERS"),
        (None, ["--like", "i999"], 'the model has no item "i999"'),
        (None, ["--top", 0], "--top"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_output_alone(
    timed_towers, tmp_path, users, flags, message
):
    (tmp_path / "users.csv").write_text(users or "")
    (tmp_path / "out.csv").write_text("earlier")
    words = ["recommend", timed_towers.run, *([tmp_path / "users.csv"] if users else []), *flags]
    assert message in run(*words, "--out", tmp_path / "out.csv", code=2).stderr
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert run(*words, code=2).stdout == ""


def test_bad_rows_can_be_skipped_and_a_bare_list_named(timed_towers):
    rows = b"buyer_id,at\nu1,\nu2,soon\nu3,1,2\nu4,3\n"
    assert list(timed_towers.recommend("-", "--skip-bad-rows", input=rows)) == ["u1", "u4"]
    lists = timed_towers.recommend("-", "--columns", "buyer_id", input=b"u1\nu2\n")
    assert list(lists) == ["u1", "u2"]


def test_the_output_is_never_an_input_or_the_model(plain_towers, tmp_path):
    users = write_csv(tmp_path / "users.csv", [["buyer_id"], ["u1"]])
    for out in (users, plain_towers.run / "model.safetensors"):
        done = run("recommend", plain_towers.run, users, "--out", out, code=2)
        assert "is also an input" in done.stderr
    assert "with --out FILE" in run("recommend", plain_towers.run, "--json", code=2).stderr


def test_a_ranking_model_is_refused(clicks, tmp_path):
    train(clicks, tmp_path / "run", "--model", "lr", "--max-steps", 1)
    assert "cannot recommend; train with" in run("recommend", tmp_path / "run", code=2).stderr
    done = run("eval", tmp_path / "run", clicks, "--top", 5, code=2)
    assert "--top is for a two-tower model" in done.stderr


def peak_kilobytes(*args):
    words = [sys.executable, "-IS", "-c", MEASURE, *command(*args, "--out", "/dev/null")]
    code, peak = subprocess.run(words, capture_output=True, check=True).stdout.split()[-2:]
    assert int(code) == 0
    return int(peak)


@measures
@pytest.mark.slow
def test_memory_does_not_grow_with_the_lists(plain_towers, tmp_path):
    peaks = []
    for count in (6000, 30_000):  # The longer output has 75 MB.
        users = write_csv(tmp_path / "users.csv", [["buyer_id"], *[["u1"]] * count])
        peaks.append(peak_kilobytes("recommend", plain_towers.run, users, "--top", 100))
    assert peaks[1] < peaks[0] + 20_000


@pytest.mark.slow
def test_a_large_catalogue_gets_an_index_whose_recall_is_reported(tmp_path):
    draw = random.Random(1)
    shelves, items = 400, 100_400
    events = [
        [f"u{user}", f"i{user % shelves + shelves * draw.randrange(20)}"]
        for user in range(4000)
        for _ in range(6)
    ]
    table = [[f"i{i}", f"s{i % shelves}", f"c{i % 37}"] for i in range(items)]
    flags = [write_csv(tmp_path / "events.csv", [["Buyer ID", "sku"], *events]), *COLUMNS]
    flags += ["--items", write_csv(tmp_path / "items.csv", [["sku", "shelf", "colour"], *table])]
    flags += ["--dim", 16, "--epochs", 6, "--holdout", 0]
    done = run("train", *flags, "--out", tmp_path / "run", "--threads", 1)
    run("train", *flags, "--out", tmp_path / "again", "--threads", 3)
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "again")

    index = result("inspect", tmp_path / "run")["index"]
    assert index["used"]
    assert index["recall"] >= 0.95
    assert f"the index has a recall@10 of {index['recall']:.3f}" in done.stderr
    alike = ["recommend", tmp_path / "run", "--like", "i7", "--top", 500]
    assert run(*alike).stdout == run(*alike, "--exact").stdout
    lists = []
    for exact in ([], ["--exact"]):
        figures = result("recommend", tmp_path / "run", *exact, "--out", tmp_path / "lists.csv")
        assert figures["exact"] == bool(exact)
        lists.append(read_lists((tmp_path / "lists.csv").read_text()))
    shared = np.mean([len(set(lists[0][user]) & set(best)) for user, best in lists[1].items()]) / 10
    assert shared == pytest.approx(index["recall"], abs=0.02)
    assert shared < 1
