"""What a join may delete in --out, and what it trusts of the files that it finds there."""

import json
import shutil
import signal

import pytest
from harness import run, wait_until
from parties import PLAIN, ROLES, Pair, overlapping, table
from runs import flip_bit, snapshot
from tables import fit, save

FIRST_BLOCK = "block-000000.csv.zst"
NO_WAIT = ("--start-timeout", "100ms")


@pytest.fixture
def pair(tmp_path, start):
    with Pair(tmp_path, start) as made:
        made.write(*overlapping(30))
        yield made


def visible(out):
    return {name: content for name, content in snapshot(out).items() if name[0] != "."}


def leave_half_done(pair, *flags):
    """Kills both parties of a private join of 200 shared ids once each has saved a round."""
    pair.write(table(range(8500), "city"), table(range(8300, 8600), "shop"))

    def both_have_saved():
        return all(pair.saved_rounds(role) > 0 for role in ROLES)

    with pair.proxied(holds=both_have_saved):
        started = pair.start_both(*flags)
        wait_until(both_have_saved, "a round to be saved")
        for process in started.values():
            process.kill()
            process.finish(-signal.SIGKILL)


@pytest.mark.parametrize("flags", [(), ("--fresh",)], ids=["plain", "fresh"])
@pytest.mark.parametrize(
    "name",
    [
        "_work",
        "_work/notes.txt",
        "_work/progress.json",
        "_join.json",
        "_join.json/notes.txt",
        "_metrics.jsonl",
        "_report.html",
        "report.html",
        FIRST_BLOCK,
        "block-1-mine.csv.zst",
    ],
)
def test_a_users_file_with_one_of_the_joins_names_is_refused_and_stays(pair, name, flags):
    save(pair.out("leader") / name, b'{"mine": 1}')
    before = snapshot(pair.out("leader"))
    said = run(*pair.words("leader", *flags, *NO_WAIT), code=2).stderr
    assert name.split("/")[0] in said
    assert " away, or " in said
    assert snapshot(pair.out("leader")) == before


@pytest.mark.parametrize("name", ["_work/notes.txt", "block-000001.csv.zst"])
def test_a_file_that_a_user_added_to_a_join_stays_under_fresh(pair, name):
    pair.join(*PLAIN)
    save(pair.out("leader") / name, b"mine")
    before = snapshot(pair.out("leader"))
    assert name in run(*pair.words("leader", "--fresh", *NO_WAIT), code=2).stderr
    assert snapshot(pair.out("leader")) == before


def test_a_join_leaves_other_files_alone_and_does_not_replace_its_input(pair):
    pair.join(*PLAIN)
    mine = [save(pair.out("leader") / name, b"mine") for name in ("_a/b", "block-1-mine.csv.zst")]
    pair.join(*PLAIN, "--fresh")
    assert [path.read_bytes() for path in mine] == [b"mine"] * 2
    words = pair.words("leader", "--fresh", *NO_WAIT)
    words[1] = pair.out("leader") / FIRST_BLOCK
    assert "a block of the join in --out" in run(*words, code=2).stderr


def test_fresh_keeps_the_earlier_join_through_every_refusal(pair):
    pair.join(*PLAIN)
    before = [visible(pair.out(role)) for role in ROLES]
    run(*pair.words("leader", "--fresh", *NO_WAIT), code=1)
    pair.refuse("--fresh", leader=PLAIN)
    pair.write(table([1], "city"), table([2, 2], "shop"))
    pair.refuse("--fresh")
    assert [visible(pair.out(role)) for role in ROLES] == before

    pair.write(table([1], "city"), table([2], "shop"))
    assert all("the join is empty" in log for log in pair.refuse("--fresh"))
    for role, files in zip(ROLES, before, strict=True):
        after = visible(pair.out(role))
        assert after.keys() == files.keys()
        assert all(after[name] == files[name] for name in ("_join.json", FIRST_BLOCK))


def test_an_earlier_join_can_be_kept_after_its_replacement_was_killed(pair):
    pair.join(*PLAIN)
    blocks = pair.blocks()
    leave_half_done(pair, "--fresh")
    assert pair.blocks() == blocks
    out = pair.directory / "run"
    assert "remove _work there" in fit(out, pair.out("leader"), code=2).stderr
    shutil.rmtree(pair.out("leader") / "_work")
    fit(out, pair.out("leader"))


def test_a_join_that_was_killed_as_it_removed_the_earlier_blocks_goes_on(pair):
    """They are removed in any order, so the first may be gone while a later one is left."""
    pair.join(*PLAIN, leader=["--keep-unjoined"])
    blocks = pair.blocks()
    (pair.out("leader") / "_work").mkdir()
    for name in ("_join.json", FIRST_BLOCK):
        (pair.out("leader") / name).unlink()
    pair.join(*PLAIN, "--fresh", leader=["--keep-unjoined"])
    assert pair.blocks() == blocks


def test_a_party_that_lost_its_join_is_told_what_helps(pair):
    pair.join(*PLAIN)
    shutil.rmtree(pair.out("follower"))
    assert "both need --fresh" in run(*pair.words("follower", *NO_WAIT), code=1).stderr
    pair.join(*PLAIN, "--fresh")
    assert pair.check_intersection() > 0


def change_a_digit(path, after=b""):
    content = bytearray(path.read_bytes())
    at = content.index(after) + len(after)
    content[at] = ord("2" if content[at] == ord("1") else "1")
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("progress.json", lambda path: change_a_digit(path, b'"attempt": "')),
        ("exponent.key", change_a_digit),
        ("ours.bin", lambda path: flip_bit(path, 5)),
    ],
)
def test_a_damaged_work_file_is_named_and_the_match_starts_again(pair, name, damage):
    leave_half_done(pair)
    damage(pair.out("leader") / "_work" / name)
    started = pair.start_both()
    for process in started.values():
        process.finish()
    assert f"{name} does not match its checksum" in started["leader"].log()
    assert pair.check_intersection() == 200


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_changed_digit_in_the_manifest_is_refused(pair, has_checksum):
    pair.join(*PLAIN, "--negatives", 0.5)
    path, out = pair.out("leader") / "_join.json", pair.directory / "run"
    if not has_checksum:
        manifest = json.loads(path.read_text())
        del manifest["checksum"]
        path.write_text(json.dumps(manifest))
    whole = path.read_bytes()
    for field in (b'"negative_rate": 0.', b'"joined": ', b'"negatives": ', b'"id_column": "'):
        change_a_digit(path, field)
        assert "_join.json" in fit(out, pair.out("leader"), code=2).stderr
        path.write_bytes(whole)
    fit(out, pair.out("leader"))


@pytest.mark.parametrize("name", ["_join.json", "_work/progress.json", "_work/exponent.key"])
def test_a_file_that_cannot_be_read_is_not_taken_for_a_missing_one(pair, name):
    leave_half_done(pair)
    path = pair.out("leader") / name
    path.unlink(missing_ok=True)
    path.symlink_to(path.name)  # A loop, which not even root can read.
    started = pair.start_both()
    started["leader"].finish(1)
    assert name in started["leader"].log()
    assert path.is_symlink()


def test_a_join_into_its_input_directory_can_be_run_again(pair):
    data = pair.data("leader")
    rows = data.read_bytes()
    data.unlink()
    save(data / "part.csv", rows)
    reports = [
        pair.join(*PLAIN, *fresh, leader=["--out", data / "joined"])[0]["join_id"]
        for fresh in ([], [], ["--fresh"])
    ]
    assert len(set(reports)) == 1


def test_a_fresh_join_keeps_the_modes_of_the_one_that_it_replaces(pair):
    pair.join(*PLAIN)
    private = [pair.out("leader") / name for name in (FIRST_BLOCK, "_join.json", "_report.html")]
    for path in private:
        path.chmod(0o600)
    pair.join(*PLAIN, "--fresh")
    assert [path.stat().st_mode & 0o777 for path in private] == [0o600] * len(private)
