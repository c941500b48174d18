"""What earlier joins left behind. The directories in joins/ are never changed."""

import shutil
from pathlib import Path

import pytest
from parties import ROLES, Pair, finish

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
