"""Joins are read as joins however they are named: under a parent, by their blocks, or by links."""

import shutil

import pytest
from harness import predict, result, run
from parties import PLAIN, Pair, finish, table
from tables import fields, fit, fitted, save

FIRST_BLOCK = "block-000000.csv.zst"


@pytest.fixture
def join(tmp_path, start):
    """Joins `count` ids, of which the odd ones below `shared` match, and samples the rest."""
    with Pair(tmp_path, start) as pair:

        def make(name, count=400, shared=200, rate=0.25):
            pair.write(table(range(count), "city"), table(range(1, shared, 2), "shop"))
            pair.join(*PLAIN, "--fresh", "--negatives", rate, leader=("--out", tmp_path / name))
            return tmp_path / name

        yield make


def test_joins_under_a_parent_or_named_by_block_give_the_model_of_the_joins(join, tmp_path):
    days = [join("days/a/1"), join("days/b", 300, rate=0.5)]
    save(tmp_path / "days" / "README.md", b"Two days.")
    save(tmp_path / "days" / "_work" / "notes.txt", b"mine")
    links = [tmp_path / "one.csv.zst", tmp_path / "two.csv.zst"]
    for link, day in zip(links, days, strict=True):
        link.symlink_to(day / FIRST_BLOCK)
    model = tmp_path / "direct"
    direct, scored = fitted(model, *days), result("eval", model, *days)
    for names in ([tmp_path / "days"], [day / FIRST_BLOCK for day in days], links):
        assert fitted(tmp_path / "run", *names, "--fresh") == direct
        assert result("eval", model, *names) == scored

    def validated(name):
        words = ["train", days[0], "--label", "label", "--model", "lr", "--epochs", 1, "--fresh"]
        return result(*words, "--valid", name, "--out", tmp_path / "run")["valid_logloss"]

    assert validated(tmp_path / "days" / "a") == validated(days[0])


def test_blocks_in_any_order_keep_their_own_weights(join, tmp_path):
    blocks = sorted(join("big", 90_000, 60_000, 0.75).glob("block-*"))
    assert len(blocks) == 2
    fit(tmp_path / "run", join("small"))
    whole = result("eval", tmp_path / "run", tmp_path / "big")
    turned = result("eval", tmp_path / "run", *blocks[::-1])
    assert turned["logloss"] == pytest.approx(whole["logloss"], rel=1e-6)


def test_a_partition_folder_above_a_join_is_a_column(join, tmp_path):
    days = [join("days/day=mon/joined"), join("days/day=tue/joined", 300, rate=0.5)]
    fit(tmp_path / "parent", tmp_path / "days")
    assert sorted(fields(tmp_path / "parent")) == ["city", "day"]
    fit(tmp_path / "direct", *days)
    assert predict(tmp_path / "parent", days[0]) == predict(tmp_path / "direct", days[0])


def remove(*names):
    return lambda out: [(out / name).unlink() for name in names]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (remove("_join.json"), "but not its manifest"),
        (remove(FIRST_BLOCK), f"{FIRST_BLOCK} is missing"),
        (remove("_join.json", FIRST_BLOCK), "has not finished"),
        (lambda out: shutil.copy(out / FIRST_BLOCK, out / "block-000001.csv.zst"), "2 blocks"),
        (lambda out: save(out / "more.csv", table([1], "city")), "is not part of the join"),
        (lambda out: save(out.parent / "c.csv", table([1], "city")), "only with other joins"),
    ],
)
def test_a_join_under_a_parent_that_is_not_whole_is_refused(join, tmp_path, damage, words):
    join("days/a")
    damage(join("days/b"))
    assert words in fit(tmp_path / "run", tmp_path / "days", code=2).stderr


def test_a_glob_that_takes_in_the_manifest_is_told_what_to_name(join, tmp_path):
    day = join("day")
    fit(tmp_path / "run", day)
    said = run("eval", tmp_path / "run", *sorted(day.glob("[!.]*")), code=2).stderr
    assert f"belongs to the join in {day}" in said


@pytest.mark.parametrize("rate", [0.25, 1])
def test_joining_a_join_warns_if_its_negatives_lose_their_weights(join, tmp_path, start, rate):
    first = join("first", rate=rate)
    (tmp_path / "second").mkdir()
    with Pair(tmp_path / "second", start) as pair:
        pair.write([], table(range(400), "shop"))
        words = pair.words("leader", *PLAIN)
        words[1] = first
        started = {"leader": start(*words), "follower": pair.start("follower", *PLAIN)}
        finish(started)
    assert started["leader"].log().count("a join does not keep their weights") == (rate < 1)
