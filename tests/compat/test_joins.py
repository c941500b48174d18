"""What earlier joins left behind. The directories in joins/ are never changed."""

import shutil
from pathlib import Path

import pytest
from harness import result
from parties import ROLES, Pair, finish
from runs import metadata

STORED = Path(__file__).with_name("joins")


@pytest.fixture
def pair(tmp_path, start):
    with Pair(tmp_path, start) as made:
        yield made


def write_tables(pair, leader, follower):
    pair.write(
        [["id", "city"], *([f"u{i}", f"c{i % 7}"] for i in leader)],
        [["id", "shop"], *([f"u{i}", f"s{i % 7}"] for i in follower)],
    )


def test_a_join_that_release_0_1_left_stopped_goes_on_from_its_rounds(pair):
    shutil.copytree(STORED / "stopped-0.1", pair.directory, dirs_exist_ok=True)
    write_tables(pair, range(2100), range(2050, 2150))
    started = pair.start_both()
    finish(started)
    assert all("resuming the match after 1 of 2 rounds" in one.log() for one in started.values())
    assert pair.check_intersection() == 50


def test_blinded_sets_of_format_1_spare_their_ids_and_match_new_ones(pair):
    """The leader had u0 to u19, and the follower u10 to u29."""
    shutil.copytree(STORED / "blinded-1", pair.directory, dirs_exist_ok=True)
    write_tables(pair, range(25), range(5, 30))
    sets = {role: ["--blinded-set", pair.directory / f"{role}.blinded"] for role in ROLES}
    assert [report["reused_points"] for report in pair.join(**sets)] == [40, 40]
    assert pair.check_intersection() == 20


def test_a_join_of_format_2_has_its_id_of_two_columns_and_its_unjoined_rows(halves):
    """The leader has 40 joined rows, and 20 unjoined ones."""
    shutil.copytree(STORED / "format-2", halves.directory, dirs_exist_ok=True)
    flags = ["--model", "lr", "--epochs", 1, "--holdout", 0]
    assert [done["rows"] for done in halves.train(*flags)] == [40, 40]
    alone = halves.directory / "alone"
    done = result("train", halves.out("leader"), "--label", "label", "--out", alone, *flags)
    assert done["rows"] == 60
    assert [field["name"] for field in metadata(alone, "schema")["fields"]] == ["city"]
