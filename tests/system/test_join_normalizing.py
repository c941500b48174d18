"""Ids of several columns, and --normalize."""

import hashlib
import json

import pytest
from harness import run
from parties import PLAIN, ROLES, Pair, finish
from runs import metadata
from tables import fit, save


@pytest.fixture
def pair(tmp_path, start):
    with Pair(tmp_path, start) as made:
        yield made


def column(ids):
    return [["id", "place"], *([name, str(place)] for place, name in enumerate(ids))]


def normalizing(*rules):
    return [word for rule in rules for word in ("--normalize", f"id={rule}")]


def matches(pair):
    """The leader's id as it wrote it, for each of the follower's."""
    both = zip(pair.rows("leader"), pair.rows("follower"), strict=True)
    return {ours[0]: theirs[0] for ours, theirs in both}


# For each rule: what a cell is to become, and cells that the rule refuses.
FORMS = {
    "email": (
        {
            "Ann@Example.COM": "ann@example.com",
            "mailto:b.o+x@gmail.com": "b.o+x@gmail.com",
            "Lee, Cy <CY@example.org>": "cy@example.org",
            "ÉVA@example.hu": "éva@example.hu",
            "di@example.org<mailto:di@example.org>": "di@example.org",
            "'O'Neil@example.ie'": "o'neil@example.ie",
            "\ufeffed\uff20example.jp\u200b\u3000": "ed@example.jp",
        },
        [
            *("ann", "@example.com", "ann@", "a@b@example.com", "a b@x.org", "<>", "\u200b", "'"),
            *("a@x.org; b@x.org", "a@x.org, Bo <b@x.org>", '["a@x.org"]', "SMTP:a@x.org"),
        ],
    ),
    "phone": (
        {
            "+1 (415) 555-0100": "+14155550100",
            "0044 20 7946 0001": "+442079460001",
            "+44 (0)20 7946 0002": "+442079460002",
            "tel:+33.1.23.45.67.89": "+33123456789",
            "(+49) 30/901820": "+4930901820",
            "+39 06 6988 4857": "+390669884857",
            "\u202a+1 212\u2011555\u00a00199\u202c": "+12125550199",
            "020 7946 0003": "02079460003",
            "4155550104.0": "4155550104",
            "'+14155550105": "+14155550105",
            '="02079460004"': "02079460004",
            "\uff0b\uff18\uff11\uff080\uff0990\u22121234\uff0d5678": "+819012345678",
        },
        ["12345", "+1234567890123456", "555-0100 x12", "1-800-FLOWERS", "+0123456", "12+34567"],
    ),
    "lower": ({"AB-12": "ab-12", "ÄÖß": "äöß", "E\u0301": "é"}, []),
    "sha256": (
        {text: hashlib.sha256(text.encode()).hexdigest() for text in ("Ab", "007", "é")},
        [],
    ),
}


@pytest.mark.parametrize("rule", FORMS)
def test_a_rule_gives_the_ids_that_the_other_party_has_and_keeps_the_cells(pair, rule):
    good, bad = FORMS[rule]
    pair.write(column([*good, *bad]), column(good.values()))
    report, _ = pair.join(*PLAIN, leader=[*normalizing(rule), "--skip-bad-rows"])
    assert (matches(pair), report["skipped_rows"]) == (good, len(bad))


def test_rules_apply_in_order_and_each_party_has_its_own(pair):
    hashed = hashlib.sha256(b"ann@example.com").hexdigest().upper()
    pair.write(column(["Ann@Example.com", "bo@example.com"]), column([hashed, "0" * 64]))
    pair.join(leader=normalizing("email", "sha256"), follower=normalizing("lower"))
    assert matches(pair) == {"Ann@Example.com": hashed}
    logs = pair.refuse("--fresh", leader=normalizing("sha256", "email"))
    assert "line 2" in logs[0]
    assert "--skip-bad-rows leaves such rows out" in logs[0]
    assert "--normalize expected one e-mail address" in logs[0]


def test_no_country_is_assumed_and_numbers_without_one_get_a_warning(pair):
    ours = ["415 555 0100", "14155550100", "+1 212 555 0199"]
    pair.write(column(ours), column(["+14155550100", "+12125550199"]))
    started = pair.start_both(*PLAIN, *normalizing("phone"))
    assert finish(started)[0]["joined"] == 1
    assert "2 phone numbers have no country code" in started["leader"].log()
    assert "country code" not in started["follower"].log()


def test_ids_that_a_rule_makes_equal_are_duplicates(pair):
    pair.write(column(["Ann", "ANN"]), column(["ann"]))
    assert "line 3" in pair.refuse(*PLAIN, leader=normalizing("lower"))[0]


def test_other_rules_are_another_join(pair):
    pair.write(column(["a", "B"]), column(["a", "b"]))
    pair.join(*PLAIN, leader=normalizing("lower"))
    for flags in ([], normalizing("sha256")):
        assert "its --normalize differs" in run(*pair.words("leader", *flags), code=2).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--normalize", "id"], "takes COL=RULE"),
        (["--normalize", "id=email,sha256"], "repeat the flag"),
        (["--normalize", "place=lower"], '"place" is not one of them'),
        (["--id", "ID"], "twice"),
        ([word for name in "abcdefgh" for word in ("--id", name)], "at most 8"),
    ],
)
def test_flags_that_name_no_rule_or_no_id_are_refused(pair, flags, words):
    pair.write(column(["a"]), column(["a"]))
    assert words in run(*pair.words("leader", *flags), code=2).stderr
    assert not pair.out("leader").exists()


@pytest.mark.parametrize("flags", [(), PLAIN], ids=["private", "plain"])
def test_an_id_of_several_columns_matches_only_if_every_column_does(pair, flags):
    ours = [["a", "1"], ["a", "2"], ["b", "1"], ["ab", "c"], ["x,y", "z"], ['q"', "7"], ["N", "M"]]
    theirs = [["a", "2.0"], ["1", "b"], ["a", "bc"], ["x", "y,z"], ['q"', "7"], ["N", "m"]]
    pair.write([["id", "day"], *ours], [["Date", "id"], *(row[::-1] for row in theirs)])
    pair.tables["follower"][0][0] = "date"
    leader = ["--id", "day", "--normalize", "day=lower"]
    pair.join(*flags, leader=leader, follower=["--id", "Date"])
    assert sorted(pair.rows("leader")) == [["N", "M"], ["a", "2"], ['q"', "7"]]
    assert [row[1] for row in pair.rows("follower")] == [row[0] for row in pair.rows("leader")]


def test_a_different_count_of_columns_or_a_missing_part_is_named(pair):
    pair.write([["id", "day"], ["a", "1"]], [["id", "day"], ["a,1", ""]])
    logs = pair.refuse(*PLAIN, leader=["--id", "day"])
    assert ["2 columns here and 1" in logs[0], "1 column here and 2" in logs[1]] == [True, True]
    assert "the id is missing" in pair.refuse(*PLAIN, "--id", "day")[1]


def test_columns_in_another_order_get_a_hint(pair):
    pair.write([["id", "day"], ["a", "1"]], [["id", "day"], ["1", "a"]])
    assert all("with --id in the same order" in log for log in pair.refuse(*PLAIN, "--id", "day"))


def test_a_join_that_release_0_1_began_cannot_go_on_with_several_columns(pair):
    for name in ("exponent.key", "ours.bin", "theirs.bin"):
        save(pair.out("follower") / "_work" / name, b"")
    pair.write(column(["a"]), column(["a"]))
    assert all("had only one --id" in log for log in pair.refuse(*PLAIN, "--id", "place"))


def test_missing_makes_another_join_if_it_takes_a_kept_rows_id(pair):
    pair.write(column(["a", "-1"]), column(["a", "-1"]))
    pair.join(*PLAIN, leader=["--keep-unjoined"])
    again = pair.words("leader", *PLAIN, "--keep-unjoined", "--missing=-1")
    assert "its data differs" in run(*again, code=2).stderr


def test_a_rounded_part_of_an_id_is_named(pair):
    rows = [["id", "card"], *([f"u,{i}", f"4100123456789{i}0000"] for i in range(10, 20))]
    pair.write(rows, rows)
    started = pair.start_both(*PLAIN, "--id", "card")
    finish(started)
    assert "the ids in column card look rounded" in started["leader"].log()


def test_training_leaves_out_the_columns_of_the_id_that_no_flag_names(pair, tmp_path):
    rows = [[f"u{i // 3}", f"d{i % 3}", f"c{i % 5}", str(i % 2)] for i in range(60)]
    pair.write(*[[["id", "day", "city", "label"], *rows] for _ in ROLES])
    pair.join(*PLAIN, "--id", "day")
    assert json.loads((pair.out("leader") / "_join.json").read_text())["version"] == 2
    for name, flags, fields in [
        ("none", [], ["city"]),
        ("kind", ["--categorical", "day"], ["city", "day"]),
        ("listed", ["--features", "day"], ["day"]),
    ]:
        fit(tmp_path / name, pair.out("leader"), *flags)
        assert [field["name"] for field in metadata(tmp_path / name, "schema")["fields"]] == fields


def test_every_column_of_the_id_decides_whether_a_label_is_flipped(halves):
    """With one draw for each value of the first column, all these labels would flip alike."""
    days = range(600)
    leader = [["id", "day", "label"], *(["u", day, day % 2] for day in days)]
    follower = [["id", "day", "shop"], *(["u", day, f"s{day % 5}"] for day in days)]
    halves.join_as("joined", (leader, follower), "--id", "day")
    flags = ["--model", "lr", "--epochs", 4]
    done, _ = halves.train(*flags, leader=["--label-epsilon", 1])
    assert 0.6 < done["leak_auc_by_direction"] < 0.87
