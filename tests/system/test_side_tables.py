"""--users and --items: tables of more columns, which a model keeps."""

import gzip
import random

import pandas as pd
import pytest
from halves import SMALL, refusals
from harness import model_bytes, predict, run, wait_until
from parties import finish
from runs import auc, metadata, train_words
from tables import save, spell

import muster

IDS = ["--user", "user", "--item", "item"]
QUICK = ["--model", "lr", "--epochs", 3, "--holdout", 0]
USERS = [
    ["user", "country", "age"],
    *([n, "NO" if n % 2 else "PE", 20 + n % 7] for n in range(200)),
]
ITEMS = [["item", "country"], *([f"i{n}", "NO" if n % 2 else "PE"] for n in range(60))]


def clicks(users, items, count=600):
    """Users from NO click more, and so do items from PE: one key for both would learn nothing."""
    draw = random.Random(1)
    pairs = [(draw.choice(users), draw.choice(items)) for _ in range(count)]
    rows = ([int(draw.random() < 0.5 + 0.45 * (u % 2 - i % 2)), u, f"i{i}"] for u, i in pairs)
    return [["label", "user", "item"], *rows]


SEEN = clicks(range(100), range(30))
UNSEEN = clicks(range(100, 200), range(30, 60))


def words(directory, *flags, data=SEEN, users=USERS, items=ITEMS, out="run"):
    given = {"users": users, "items": items}
    sides = [
        word
        for name, rows in given.items()
        if rows is not None
        for word in (f"--{name}", save(directory / f"{name}.csv", rows))
    ]
    return train_words(save(directory / "log.csv", data), directory / out, *sides, *flags)


def scores(model, *rows):
    return predict(model, "-", input=spell([["user", "item"], *rows]))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sides")
    log = run(*words(directory, *IDS, *QUICK)).stderr
    assert "warning" not in log
    assert "age" in log
    (directory / "users.csv").unlink()
    (directory / "items.csv").unlink()
    return directory / "run"


def test_ids_with_no_training_row_are_scored_from_their_columns(model):
    found = predict(model, "-", input=spell(UNSEEN))
    assert auc([row[0] for row in UNSEEN[1:]], found) > 0.75


def test_an_unknown_id_gets_missing_cells_and_many_get_a_warning(model):
    assert len(set(scores(model, ["x", "i1"], ["y", "i1"], ["", "i1"]))) == 1
    rows = spell([["user", "item"], ["u7", "i1"], [7, "i1"], ["", "i1"]])
    assert (
        '1 of 2 rows (50%) have a value in column "user"'
        in run("predict", model, "-", input=rows).stderr
    )


def test_ids_that_are_written_another_way_get_a_warning_in_training(tmp_path):
    users = [USERS[0], *([f"u{n}", *rest] for n, *rest in USERS[1:])]
    log = run(*words(tmp_path, *IDS, *QUICK, users=users)).stderr
    assert '600 of 600 training rows (100%) have a value in column "user" that --users' in log
    assert "that --items" not in log


FORMS = {
    "reversed": [USERS[0], *USERS[:0:-1]],
    "other order of columns": [row[::-1] for row in USERS],
    "ids as floats": [USERS[0], *([f"{n}.0", *rest] for n, *rest in USERS[1:])],
    "spreadsheet": b"\xef\xbb\xbf" + spell(USERS, delimiter=";", lineterminator="\r\n"),
    "compressed": gzip.compress(spell(USERS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_way_a_table_is_saved_does_not_change_the_model(form, model, tmp_path):
    run(*words(tmp_path, *IDS, *QUICK, users=FORMS[form]))
    assert model_bytes(tmp_path / "run") == model_bytes(model)


def test_a_table_may_come_from_a_pipe_and_have_a_header_that_the_data_lacks(model, tmp_path):
    flags = [*IDS, *QUICK, "--users", "-", "--columns", "label,user,item"]
    run(*words(tmp_path, *flags, data=SEEN[1:], users=None), input=spell(USERS))
    assert model_bytes(tmp_path / "run") == model_bytes(model)


def test_frames_give_the_model_of_their_files(model, tmp_path):
    data, users, items = (pd.DataFrame(rows[1:], columns=rows[0]) for rows in (SEEN, USERS, ITEMS))
    sides = {"user": "user", "item": "item", "users": users, "items": items.set_index("item")}
    muster.train(data, label="label", out=tmp_path, model="lr", epochs=3, holdout=0, **sides)
    assert model_bytes(tmp_path) == model_bytes(model)


def test_equal_rows_may_repeat_and_a_row_without_an_id_is_left_out(tmp_path):
    users = [*USERS, USERS[3], ["", "NO", 20], ["", "PE", 21]]
    assert (
        "--users has 2 rows with no id" in run(*words(tmp_path, *IDS, *QUICK, users=users)).stderr
    )
    assert metadata(tmp_path / "run", "feature_store")["users"]["rows"] == 200


@pytest.mark.parametrize("flags", [[], ["--skip-bad-rows"]])
def test_stray_text_among_numbers_or_dates_is_missing_and_gets_a_warning(flags, tmp_path):
    def items(year, day):
        rows = [[f"i{n}", 1950.5 + n, f"2030-01-{1 + n % 28:02}"] for n in range(300)]
        rows[3][1] = rows[7][1] = year
        rows[5][2] = day
        return [["item", "year", "added"], *rows]

    log = run(*words(tmp_path, *IDS, *QUICK, *flags, items=items("V", "soon"))).stderr
    assert 'line 5, column 2 (year): found "V", which is no number and is read as missing (2' in log
    assert 'line 7, column 3 (added): found "soon", which is no time' in log
    run(*words(tmp_path, *IDS, *QUICK, items=items("", ""), out="empty"))
    rows = [[1, f"i{n}"] for n in range(10)]
    assert scores(tmp_path / "run", *rows) == scores(tmp_path / "empty", *rows)


def test_flags_reach_the_columns_of_every_table(tmp_path):
    items = [["item", "tags", "title"], *([f"i{n}", f"a|t{n % 3}", f"T{n}"] for n in range(60))]
    flags = ["--multi", "tags", "--categorical", "age,user", "--ignore", "title"]
    run(*words(tmp_path, *IDS, *QUICK, *flags, items=items))
    store = metadata(tmp_path / "run", "feature_store")
    kinds = {
        side: {field["name"]: field["kind"] for field in store[side]["schema"]["fields"]}
        for side in store
    }
    assert kinds == {
        "users": {"age": "category", "country": "category"},
        "items": {"tags": "multi"},
    }


@pytest.mark.parametrize(
    ("flags", "users", "message"),
    [
        (IDS, [*USERS, [5, "NO", 25.01]], "line 202, column 1 (user): an earlier row"),
        (IDS, [["id", "age"], [1, 2]], '"user" for --user, by which the rows of --users are found'),
        (IDS, [["user"], [1], [2]], "has no column to learn from"),
        (IDS, USERS[:1], "users.csv has a header but no rows"),
        (IDS, b"", "users.csv is empty"),
        (IDS[2:], USERS, "--users needs --user"),
        ([*IDS, "--multi", "tags"], USERS, '"tags" for --multi'),
        (IDS, [*USERS, [200, "NO", 30, "extra"]], "users.csv, line 202"),
    ],
    ids=["repeat", "no id", "only ids", "no rows", "empty", "no flag", "no column", "bad row"],
)
def test_a_table_that_cannot_be_used_is_refused(flags, users, message, tmp_path):
    assert message in run(*words(tmp_path, *flags, *QUICK, users=users), code=2).stderr


def test_an_empty_log_is_not_blamed_on_a_table(tmp_path):
    given = words(tmp_path, *IDS, "--multi", "tags", data=b"")
    assert "log.csv is empty" in run(*given, code=2).stderr


def test_a_rerun_notices_a_change_in_a_row_that_no_training_row_uses(tmp_path):
    run(*words(tmp_path, *IDS, *QUICK))
    users = [*USERS[:-1], [1000, *USERS[-1][1:]]]
    log = run(*words(tmp_path, *IDS, *QUICK, users=users), code=2).stderr
    assert "different run" in log
    assert "--users" in log


def test_init_from_keeps_the_rows_and_a_new_file_adds_and_replaces(model, tmp_path):
    users = [USERS[0], [150, "NO", 23], [900, "NO", 23]]
    run(*words(tmp_path, "--init-from", model, "--epochs", 1, users=users, items=None))
    before, after = (metadata(out, "feature_store") for out in (model, tmp_path / "run"))
    assert after["items"] == before["items"]
    assert after["users"]["schema"] == before["users"]["schema"]
    assert after["users"]["rows"] == 201
    replaced, added, kept_no, kept_pe = scores(
        tmp_path / "run", *([user, "i40"] for user in (150, 900, 143, 136))
    )
    assert replaced == added == kept_no > kept_pe


def test_init_from_can_add_a_table(tmp_path):
    run(*words(tmp_path, *IDS, *QUICK, users=None, out="parent"))
    run(*words(tmp_path, "--init-from", tmp_path / "parent", "--epochs", 1))
    assert metadata(tmp_path / "run", "feature_store")["users"]["rows"] == 200


def test_a_deep_model_with_side_tables_has_the_same_bytes_on_a_cluster(tmp_path):
    data = [[*row, number if number else "time"] for number, row in enumerate(SEEN)]
    flags = [*IDS, "--time", "time", "--epochs", 1, "--dim", 4, "--hidden", 8]
    run(*words(tmp_path, *flags, "--threads", 1, data=data, out="alone"))
    run(*words(tmp_path, *flags, "--workers", 2, data=data, out="cluster"))
    assert model_bytes(tmp_path / "alone") == model_bytes(tmp_path / "cluster")


def test_each_of_two_parties_may_have_a_table_of_its_own(halves, tmp_path):
    tables = [
        [["id", "label", "user"], *([n, row[0], row[1]] for n, row in enumerate(rows[1:]))]
        for rows in (SEEN, UNSEEN)
    ]
    partners = [
        [["id", "item"], *([n, row[2]] for n, row in enumerate(rows[1:]))]
        for rows in (SEEN, UNSEEN)
    ]
    halves.join_as("joined", [tables[0], partners[0]])
    halves.join_as("test", [tables[1], partners[1]])
    own = {
        "leader": ["--user", "user", "--users", save(tmp_path / "users.csv", USERS)],
        "follower": ["--item", "item", "--items", save(tmp_path / "items.csv", ITEMS)],
    }
    finish(halves.start_both_training(*QUICK, **own))
    assert halves.evaluate()["auc"] > 0.75
    strangers = save(tmp_path / "rows.csv", [["id", "item"], *([n, f"new{n}"] for n in range(50))])
    words = ["serve", halves.run("follower"), "--rows", strangers, *halves.link("follower")]
    partner = halves.starter(*words)
    wait_until(lambda: "serving model" in partner.log(), "the partner to start")
    assert '50 of 50 rows (100%) have a value in column "item" that --items' in partner.log()


def test_two_parties_are_refused_histories_from_the_log(halves):
    leader = [["id", *SEEN[0], "time"], *([n, *row, n] for n, row in enumerate(SEEN[1:]))]
    halves.join_as("joined", [leader, [["id", "x"], *([n, n % 3] for n in range(600))]])
    started = halves.start_both_training(*SMALL, leader=[*IDS, "--time", "time"])
    assert "two parties cannot train on the histories" in refusals(started)[0]
