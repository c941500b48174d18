"""Ids and input files of a join, as other tools write them."""

import random
import struct

import pytest
from parties import PLAIN, ROLES, Pair, finish, overlapping
from tables import fitted, save, spell


@pytest.fixture
def pair(tmp_path, start):
    with Pair(tmp_path, start) as made:
        yield made


def with_ids(ids):
    return [["id", "at"], *([name, str(1_900_000_000 + i)] for i, name in enumerate(ids))]


def leader_log(pair, ids, *flags):
    pair.write(with_ids(ids), with_ids(ids))
    started = pair.start_both(*PLAIN, "--fresh", *flags)
    finish(started)
    return started["leader"].log()


@pytest.mark.parametrize("flags", [(), PLAIN], ids=["private", "plain"])
def test_exponent_forms_match_their_digits_and_text_ids_stay_apart(pair, flags):
    ours = ["3e+05", "4.2451267E7", "12e3", "1e5", "t", "y"]
    theirs = ["300000", "42451267.0", "12000", "100000", "true", "1"]
    pair.write(with_ids(ours), with_ids(theirs))
    pair.join(*flags)
    matches = zip(pair.rows("leader"), pair.rows("follower"), strict=True)
    assert {(one[0], two[0]) for one, two in matches} == {(ours[i], theirs[i]) for i in (0, 1)}


def test_a_join_under_the_rules_of_release_1_refuses_or_warns_of_exponent_forms(pair):
    def begin_as_release_1():
        for name in ("exponent.key", "ours.bin", "theirs.bin"):
            save(pair.out("follower") / "_work" / name, b"")

    begin_as_release_1()
    pair.write(with_ids(["3e+05", "a"]), with_ids(["3e+05", "a"]))
    assert all("release 0.1" in log for log in pair.refuse(*PLAIN))
    pair.write(with_ids(["300000", "a"]), with_ids(["3e+05", "a"]))
    started = pair.start_both(*PLAIN)
    assert [report["joined"] for report in finish(started)] == [1, 1]
    assert all("release 0.1" in process.log() for process in started.values())
    assert [report["joined"] for report in pair.join(*PLAIN, "--fresh")] == [2, 2]


def test_ids_that_a_spreadsheet_rounded_get_a_warning(pair):
    ids = random.Random(1).sample(range(41 * 10**15, 42 * 10**15), 50)
    flags = ("--duplicates", "first")
    assert "rounded" not in leader_log(pair, ids, *flags)
    assert "rounded" in leader_log(pair, [f"{number:.5E}" for number in ids], *flags)
    assert "rounded" in leader_log(pair, [number // 100 * 100 for number in ids], *flags)


def test_a_placeholder_id_gets_a_warning_whose_advice_works(pair):
    events, real = ("--time", "at", "--within", "1h"), [f"u{i}" for i in range(100)]
    assert "placeholder" not in leader_log(pair, real[:3] * 50, *events)
    log = leader_log(pair, real + ["-1"] * 30, *events)
    assert '30 of the 130 rows have the same id in column id, "-1"' in log
    assert "placeholder" in pair.refuse(*PLAIN, "--fresh")[0]
    report = pair.join(*PLAIN, "--fresh", "--missing", "-1", "--skip-bad-rows")[0]
    assert (report["joined"], report["skipped_rows"]) == (100, 30)


def test_na_is_an_id_when_missing_lists_other_spellings(pair):
    pair.write(with_ids(["NA", "FR"]), with_ids(["NA", "FR"]))
    assert "--missing" in pair.refuse(*PLAIN)[0]
    pair.join(*PLAIN, "--missing", "null")
    assert pair.check_intersection() == 2


def test_another_dialect_gives_the_same_blocks_and_does_not_apply_to_them(pair, tmp_path):
    leader, follower = overlapping(100)
    pair.write(
        [[row[0], f'"{row[1]},' if i else row[1], row[2]] for i, row in enumerate(leader)], follower
    )
    pair.join(*PLAIN)
    clean = pair.blocks()
    for role in ROLES:
        pair.data(role).write_text("".join("::".join(row) + "\n" for row in pair.tables[role]))
    dialect = ("--separator", "::", "--quoting", "none")
    pair.join(*PLAIN, "--fresh", *dialect)
    assert pair.blocks() == clean
    usual = fitted(tmp_path / "usual", pair.out("leader"))
    assert fitted(tmp_path / "flagged", pair.out("leader"), *dialect) == usual


def test_partition_folders_become_columns_of_the_blocks(pair):
    rows = [["id", "n", "day"], ["a", "1", "mon"], ["b", "2", "tue,wed"]]
    pair.write(rows, with_ids("ab"))
    pair.data("leader").unlink()
    for row in rows[1:]:
        save(pair.data("leader") / f"day={row[2]}" / "part.csv", spell([rows[0][:2], row[:2]]))
    pair.join(*PLAIN)
    assert pair.check_intersection() == 2


def test_a_placeholder_that_is_rare_in_the_input_and_common_in_the_join_gets_a_warning(pair):
    shared = [f"u{i}" for i in range(100)] + ["0"] * 100
    pair.write(*(with_ids(shared + [f"{side}{i}" for i in range(3000)]) for side in "ab"))
    started = pair.start_both(*PLAIN, "--time", "at", "--within", "1h")
    finish(started)
    assert all("100 of the 200 joined rows" in process.log() for process in started.values())


def test_ids_that_a_float_rounded_get_a_warning(pair):
    flags = ("--duplicates", "first")
    long, short = (random.Random(1).sample(range(low, 2 * low), 200) for low in (10**17, 10**8))
    singles = struct.unpack("200f", struct.pack("200f", *short))
    for rounded in ([f"{n:.1f}" for n in long], [f"{n:.0f}" for n in singles]):
        assert "rounded" in leader_log(pair, rounded, *flags)
    for exact in (long, short, [number * 1000 for number in range(20_000, 20_050)]):
        assert "rounded" not in leader_log(pair, exact, *flags)


def test_a_bare_exponent_gets_a_warning_unless_ids_are_hexadecimal(pair):
    assert '"3E5"' in leader_log(pair, ["3E5", "1234567"])
    assert "exponent" not in leader_log(pair, ["3E5", "12A"])


def test_a_column_that_only_a_later_file_has_gets_a_warning(pair):
    pair.write(with_ids("ab"), with_ids("ab"))
    pair.data("leader").unlink()
    save(pair.data("leader") / "1.csv", [["id"], ["a"]])
    save(pair.data("leader") / "2.csv", with_ids("b"))
    started = pair.start_both(*PLAIN)
    finish(started)
    assert 'column "at" of' in started["leader"].log()
