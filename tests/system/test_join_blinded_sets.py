"""Private joins that keep their secret and their blinded ids for the next one."""

import os
import shutil
import signal
import stat

import pytest
from harness import run
from parties import PLAIN, ROLES, Pair, finish, table
from runs import flip_bit
from tables import save


@pytest.fixture
def pair(tmp_path, start):
    with Pair(tmp_path, start) as made:
        made.write(table(range(30), "city"), table(range(20, 60), "shop"))
        yield made


def set_of(pair, role):
    return pair.directory / f"{role}.blinded"


def keeping(pair, roles=ROLES):
    return {role: ["--blinded-set", set_of(pair, role)] for role in roles}


def reused(pair, roles=ROLES):
    reports = pair.join("--fresh", **keeping(pair, roles))
    pair.check_intersection()
    return [report.get("reused_points") for report in reports]


def test_the_next_join_blinds_only_the_ids_that_are_new_at_either_party(pair):
    pair.write(table(range(2500), "city"), table(range(2400, 2600), "shop"))
    assert reused(pair) == [0, 0]
    pair.write(table(range(100, 2550), "city", seed=1), table(range(2300, 2590), "shop"))
    assert reused(pair) == [2400 + 190] * 2
    assert reused(pair) == [2450 + 290] * 2
    assert all(stat.S_IMODE(set_of(pair, role).stat().st_mode) == 0o600 for role in ROLES)


def test_a_set_forgets_the_ids_that_its_last_join_lacked(pair):
    reused(pair)
    pair.write(table(range(25, 30), "city"), pair.tables["follower"])
    reused(pair)
    pair.write(table(range(30), "city"), pair.tables["follower"])
    assert reused(pair) == [5 + 40] * 2


def test_a_party_that_keeps_a_set_alone_spares_its_own_ids(pair):
    assert reused(pair, ["leader"]) == [0, None]
    assert reused(pair, ["leader"]) == [30, None]


def test_a_damaged_set_is_named_and_replaced(pair):
    reused(pair)
    flip_bit(set_of(pair, "leader"), 100)
    started = pair.start_both("--fresh", **keeping(pair))
    assert [report["reused_points"] for report in finish(started)] == [0, 40]
    assert "leader.blinded does not match its checksum" in started["leader"].log()
    assert pair.check_intersection() == 10
    assert reused(pair) == [70, 70]


def test_a_file_that_cannot_be_the_set_is_refused_and_stays(pair):
    newer = save(pair.directory / "newer", b"muster-blinded\n\0\2" + bytes(47))
    before = [path.read_bytes() for path in (pair.key, newer)]
    for flags, words in [
        ([pair.key], "is not a blinded set"),
        ([newer], "blinded set format 2"),
        ([pair.directory], "is not a regular file"),
        ([pair.out("leader") / "set"], "is in --out"),
        ([pair.directory / "absent" / "set"], "absent"),
        ([set_of(pair, "leader"), *PLAIN], "--match plain blinds nothing"),
    ]:
        assert words in run(*pair.words("leader", "--blinded-set", *flags), code=2).stderr
        assert not pair.out("leader").exists()
    assert [path.read_bytes() for path in (pair.key, newer)] == before


def test_the_protocol_of_release_0_1_leaves_the_set_alone(pair):
    reused(pair)
    kept = set_of(pair, "leader").read_bytes()
    for role in ROLES:
        shutil.rmtree(pair.out(role))
    for name in ("exponent.key", "ours.bin", "theirs.bin"):
        save(pair.out("follower") / "_work" / name, b"")
    started = pair.start_both(**keeping(pair, ["leader"]))
    finish(started)
    assert "--blinded-set is not used" in started["leader"].log()
    assert (pair.check_intersection(), set_of(pair, "leader").read_bytes()) == (10, kept)


@pytest.mark.slow
def test_a_party_killed_at_any_write_of_its_set_rejoins_for_the_same_blocks(shim, pair):
    log, sets = pair.directory / "calls", pair.directory / "sets"
    flags = {role: ["--blinded-set", sets / role / "set"] for role in ROLES}

    def start_both(number):
        for role in ROLES:
            shutil.rmtree(pair.out(role), ignore_errors=True)
            shutil.rmtree(sets / role, ignore_errors=True)
            (sets / role).mkdir(parents=True)
        fault = {"DIRECTORY": sets, "LOG": log, "FIRST": number, "LAST": number, "SIGNAL": 9}
        variables = {f"FAULT_{name}": str(value) for name, value in fault.items()}
        variables |= {**os.environ, "LD_PRELOAD": str(shim)}
        return {
            "leader": pair.start("leader", *flags["leader"], env=variables),
            "follower": pair.start("follower", *flags["follower"]),
        }

    finish(start_both(0))
    whole, calls = pair.blocks(), len(log.read_text().splitlines())
    assert calls > 10
    for number in range(1, calls + 1):
        started = start_both(number)
        started["leader"].finish(-signal.SIGKILL)
        started["leader"] = pair.start("leader", *flags["leader"])
        finish(started)
        assert pair.blocks() == whole
        assert "warning" not in started["leader"].log()
