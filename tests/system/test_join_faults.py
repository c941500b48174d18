"""Joins whose link is cut, or one of whose parties is killed, slow or out of disk."""

import contextlib
import errno
import json
import os
import pty
import random
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest
from harness import DEADLINE_S, command, wait_until
from parties import PLAIN, ROLES, Pair, finish, other, overlapping, table


@pytest.fixture
def pair(tmp_path, start):
    with Pair(tmp_path, start) as made:
        yield made


class Victim:
    """A party under fault_shim.c. It first joins undisturbed, to list its calls."""

    def __init__(self, shim, pair, role, *flags):
        self.shim, self.pair, self.role, self.flags = shim, pair, role, flags
        finish(self.start_both())
        lines = (pair.directory / "calls").read_text().splitlines()
        self.calls = [(line.split("\t")[0], Path(line).name) for line in lines]
        self.blocks = pair.blocks()

    def start_both(self, number=0, **fault):
        for role in ROLES:
            shutil.rmtree(self.pair.out(role), ignore_errors=True)
        settings = {"directory": self.pair.out(self.role), "log": self.pair.directory / "calls"}
        settings |= {"first": number, "last": number, **fault}
        environment = {f"FAULT_{name.upper()}": str(value) for name, value in settings.items()}
        environment |= {**os.environ, "LD_PRELOAD": str(self.shim)}
        return {
            self.role: self.pair.start(self.role, *self.flags, env=environment),
            other(self.role): self.pair.start(other(self.role), *self.flags),
        }

    def number_of(self, name, file):
        return self.calls.index((name, file)) + 1


def check_nothing_secret_is_left(pair):
    assert list(pair.directory.rglob("exponent.key")) == list(pair.directory.rglob("_work")) == []


@pytest.mark.parametrize(
    ("flags", "count"), [((), 2100), (PLAIN, 20_000)], ids=["private", "plain"]
)
def test_a_link_cut_again_and_again_gives_the_same_blocks(pair, flags, count):
    pair.write(*overlapping(count))
    pair.join(*PLAIN)
    whole, draw = pair.blocks(), random.Random(22)
    cuts = [draw.randrange(1, draw.choice([1500, 40_000])) for _ in range(8)]
    with pair.proxied(cuts=cuts) as proxy:
        reports = pair.join("--fresh", *flags)
    assert proxy.cuts == []
    assert all(report["reconnections"] > 0 for report in reports)
    assert sum(report["resent"] for report in reports) > 0
    assert pair.blocks() == whole


def test_a_cut_at_any_stage_of_the_conversation_gives_the_same_blocks(pair):
    pair.write(*([["id", "at"], *([f"u{i}", i + gap] for i in range(5))] for gap in (0, 1)))
    flags = ("--fresh", "--time", "at", "--within", "1m")
    with pair.proxied() as proxy:
        pair.join(*flags)
    whole = pair.blocks()
    for offset in random.Random(5).sample(range(1, proxy.carried * 3 // 4), 12):
        with pair.proxied(cuts=[offset]) as cutter:
            pair.join(*flags)
        assert (cutter.cuts, pair.blocks()) == ([], whole), offset


def test_compression_on_either_side_sends_fewer_bytes_for_the_same_blocks(pair):
    rows = [["id", "at"], *([f"u{i % 50}", i] for i in range(5000))]
    pair.write(rows, rows)
    carried, blocks = [], []
    for leader, follower in [((), ()), (["--compress"], ()), (["--compress"], ["--compress"])]:
        with pair.proxied() as proxy:
            pair.join("--fresh", "--time", "at", "--within", "1s", leader=leader, follower=follower)
        carried.append(proxy.carried)
        blocks.append(pair.blocks())
    assert carried[0] - 10_000 > carried[1] > carried[2] + 10_000
    assert blocks[0] == blocks[1] == blocks[2]


@pytest.mark.parametrize("flags", [(), PLAIN], ids=["private", "plain"])
@pytest.mark.parametrize("role", ROLES)
def test_a_party_killed_at_a_seeded_call_rejoins_for_the_same_blocks(shim, pair, role, flags):
    pair.write(*overlapping(20))
    victim = Victim(shim, pair, role, *flags)
    last = len(victim.calls)
    numbers = [*random.Random(role).sample(range(1, last - 5), 6), *range(last - 5, last)]
    kills = 0
    for number in numbers:
        started = victim.start_both(number, signal=int(signal.SIGKILL))
        started[role].finish(None)
        if started[role].returncode != 0:  # Saves that come by the clock can change the count.
            started[role].finish(-signal.SIGKILL)
            started[role] = pair.start(role, *flags)
            kills += 1
        finish(started)
        assert pair.blocks() == victim.blocks, victim.calls[number - 1]
        check_nothing_secret_is_left(pair)
    assert kills > 0


@pytest.mark.parametrize(
    ("victims", "number"),
    [(["leader"], signal.SIGKILL), (["follower"], signal.SIGTERM), (ROLES, signal.SIGKILL)],
    ids=["leader killed", "follower stopped", "both killed"],
)
def test_a_private_join_resumes_its_rounds(pair, victims, number):
    pair.write(table(range(8500), "city"), table(range(8300, 8600), "shop"))

    def both_have_saved():
        return all(pair.saved_rounds(role) > 0 for role in ROLES)

    with pair.proxied(holds=both_have_saved) as proxy:
        started = pair.start_both()
        wait_until(both_have_saved, "a round to be saved")
        for role in victims:
            started[role].send_signal(number)
            started[role].finish(-number if number == signal.SIGKILL else 128 + number)
        proxy.holds = lambda: False
        started |= {role: pair.start(role) for role in victims}
        finish(started)
    for process in started.values():
        assert "resuming the match after" in process.log()
    assert pair.check_intersection() == 200
    check_nothing_secret_is_left(pair)


@contextlib.contextmanager
def held_with_exponents(pair, *flags):
    """A private join that can go no further for now."""

    def both_have_one():
        return all(pair.exponent(role).with_name("progress.json").exists() for role in ROLES)

    with pair.proxied(holds=both_have_one) as proxy:
        started = pair.start_both(*flags)
        wait_until(both_have_one, "the exponents")
        yield proxy, started


def test_an_exponent_is_private_new_for_each_join_and_gone_afterwards(pair):
    pair.write(*overlapping(20))
    seen = set()
    for _ in range(2):
        with held_with_exponents(pair, "--fresh") as (proxy, started):
            for role in ROLES:
                assert stat.S_IMODE(pair.exponent(role).stat().st_mode) == 0o600
                seen.add(pair.exponent(role).read_text())
            proxy.holds = lambda: False
            finish(started)
        check_nothing_secret_is_left(pair)
    assert len(seen) == 4


def test_a_party_that_comes_back_with_other_rows_gets_the_join_of_those(pair):
    leader = table(range(100), "city")
    pair.write(leader, table(range(50), "shop"))
    with held_with_exponents(pair) as (proxy, started):
        started["follower"].kill()
        started["follower"].finish(-signal.SIGKILL)
        old = pair.exponent("follower").read_text()
        pair.write(leader, table(range(70, 120), "shop"))
        proxy.holds = lambda: pair.saved_rounds("follower") > 0
        started["follower"] = pair.start("follower")
        wait_until(proxy.holds, "the rounds")
        assert pair.exponent("follower").read_text() != old
        proxy.holds = lambda: False
        finish(started)
    assert pair.check_intersection() == 30


def test_a_fresh_join_that_was_killed_resumes_and_is_not_taken_for_the_old_one(pair):
    pair.write(*overlapping(20))
    pair.join()
    pair.write(*overlapping(30))
    with held_with_exponents(pair, "--fresh") as (_, started):
        for process in started.values():
            process.kill()
            process.finish(-signal.SIGKILL)
    pair.join()
    assert pair.check_intersection() > 0


def test_a_party_whose_peer_fails_to_commit_fails_too_and_both_go_on_later(shim, pair):
    pair.write(*overlapping(20))
    victim = Victim(shim, pair, "follower", *PLAIN)
    started = victim.start_both(victim.number_of("rename", "_join.json"), errno=errno.ENOSPC)
    started["follower"].finish(1)
    started["leader"].finish(2)
    assert "No space left" in started["follower"].log()
    assert "the other party gave up: it failed" in started["leader"].log()
    pair.join(*PLAIN)
    assert pair.blocks() == victim.blocks


def test_a_party_whose_peer_stays_down_names_the_timeout_and_both_go_on_later(shim, pair):
    pair.write(*overlapping(20))
    victim = Victim(shim, pair, "follower", *PLAIN)
    victim.flags = (*PLAIN, "--timeout", "2s")
    number = victim.number_of("rename", "block-000000.csv.zst")
    started = victim.start_both(number, signal=int(signal.SIGKILL))
    started["follower"].finish(-signal.SIGKILL)
    started["leader"].finish(1)
    assert "for 2 s (--timeout)" in started["leader"].log()
    pair.join(*PLAIN)
    assert pair.blocks() == victim.blocks


def test_a_party_killed_as_the_other_left_finishes_alone_with_a_warning(pair):
    pair.write(*overlapping(20))
    report = pair.join()[0]
    (pair.out("leader") / "_work").mkdir()
    alone = pair.start("leader", "--timeout", "100ms")
    assert json.loads(alone.finish())["join_id"] == report["join_id"]
    assert "this side of the join is complete" in alone.log()
    check_nothing_secret_is_left(pair)


def test_a_join_with_a_party_twenty_times_slower_completes_and_shows_progress(pair):
    pair.write(*overlapping(400))
    screen, terminal = pty.openpty()
    words = command(*pair.words("leader"))
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=terminal) as leader:
        os.close(terminal)
        try:
            slow = pair.start("follower", "--threads", 1)
            deadline = time.monotonic() + DEADLINE_S
            while slow.poll() is None and time.monotonic() < deadline:
                for number, seconds in [(signal.SIGSTOP, 0.19), (signal.SIGCONT, 0.01)]:
                    slow.send_signal(number)
                    time.sleep(seconds)
            slow.finish()
            assert leader.wait(DEADLINE_S) == 0
            shown = os.read(screen, 1 << 16)
        finally:
            leader.kill()
            os.close(screen)
    assert b"matching [" in shown
    assert pair.check_intersection() > 100
