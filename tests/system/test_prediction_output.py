"""What `predict --out` does to the file that it replaces, and what a spreadsheet gets to see."""

import csv
import errno
import os
import shutil
import signal
import stat
import struct
import subprocess
from pathlib import Path

import pytest
from harness import DEADLINE_S, ROOT, click_rows, command, run, train, write_csv
from runs import snapshot
from tables import parse, spell

ROWS = click_rows(300)
ACCESS_LIST = "system.posix_acl_access"
AS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("output") / "rows.csv", ROWS)


@pytest.fixture(scope="module")
def model(data):
    train(data, data.parent / "run", "--epochs", 1)
    return data.parent / "run"


@pytest.fixture
def out(tmp_path):
    (tmp_path / "scores.csv").write_text("old")
    return tmp_path / "scores.csv"


@pytest.fixture(scope="module")
def like_nfs(tmp_path_factory):
    """An environment in which no file can be made without a name."""
    library = tmp_path_factory.mktemp("shim") / "named_files_shim.so"
    source = Path(__file__).with_name("named_files_shim.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library, source], check=True)
    return {**os.environ, "LD_PRELOAD": str(library)}


def streaming(start, model, out, **keywords):
    """A predict that has written some scores, and waits for more rows."""
    process = start("predict", model, "-", "--out", out, stdin=subprocess.PIPE, **keywords)
    process.stdin.write(spell(ROWS) + spell(ROWS[1:]) * 300)  # Far more than a pipe holds.
    process.stdin.flush()
    return process


def others(out):
    return sorted(set(out.parent.iterdir()) - {out})


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755], ids=oct)
def test_the_mode_is_kept_whatever_the_umask(model, data, out, mode):
    out.chmod(mode)
    run("predict", model, data, "--out", out, umask=0o022)
    assert (mode_of(out), len(parse(out.read_text()))) == (mode, len(ROWS))


def test_a_new_file_follows_the_umask_even_behind_a_link(model, data, tmp_path):
    (link := tmp_path / "link").symlink_to("new.csv")
    run("predict", model, "-", "--out", link, input=spell(ROWS) + b"short\n", code=2)
    assert others(link) == []
    run("predict", model, data, "--out", link, umask=0o027)
    assert link.is_symlink()
    assert mode_of(tmp_path / "new.csv") == 0o640


@AS_ROOT
def test_owner_and_group_are_kept_or_the_group_loses_its_rights(model, data, out):
    os.chown(out, 1234, 5678)
    out.chmod(0o660)
    run("predict", model, data, "--out", out)
    assert (out.stat().st_uid, out.stat().st_gid, mode_of(out)) == (1234, 5678, 0o660)
    words = ["setpriv", "--bounding-set=-chown", *command("predict", model, data, "--out", out)]
    subprocess.run(words, check=True, capture_output=True, timeout=DEADLINE_S)
    assert (out.stat().st_gid, mode_of(out)) == (os.getegid(), 0o600)


def test_the_access_list_is_the_files_own_and_not_the_directorys(model, data, out):
    # Tag, rights and id: the owner, user 1234, the group, the mask and all others.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(out, ACCESS_LIST, listed)
    except OSError as cause:
        if cause.errno not in (errno.ENOTSUP, errno.EINVAL):
            raise
        pytest.skip("this file system takes no access list")
    run("predict", model, data, "--out", out)
    assert os.getxattr(out, ACCESS_LIST) == listed
    os.removexattr(out, ACCESS_LIST)
    os.setxattr(out.parent, "system.posix_acl_default", listed)
    run("predict", model, data, "--out", out)
    assert ACCESS_LIST not in os.listxattr(out)


def test_a_read_only_file_is_refused(model, data, out):
    out.chmod(0o444)
    assert "read-only" in run("predict", model, data, "--out", out, code=1).stderr
    assert (out.read_text(), others(out)) == ("old", [])


def test_a_name_may_be_as_long_as_the_file_system_allows(model, data, tmp_path):
    (out := tmp_path / ("s" * 255)).write_text("old")
    run("predict", model, data, "--out", out)
    assert len(parse(out.read_text())) == len(ROWS)


def test_a_kill_leaves_no_draft(model, out, start):
    process = streaming(start, model, out)
    with process.stdin:
        process.kill()
        process.finish(-signal.SIGKILL)
    assert (out.read_text(), others(out)) == ("old", [])


def test_a_named_draft_is_private_and_goes_at_a_hangup(model, out, start, like_nfs):
    out.chmod(0o640)
    process = streaming(start, model, out, env=like_nfs, under=["env", "--default-signal=HUP"])
    with process.stdin:
        assert [mode_of(draft) for draft in others(out)] == [0o600]
        process.send_signal(signal.SIGHUP)
        process.finish(128 + signal.SIGHUP)
    assert (out.read_text(), others(out)) == ("old", [])


def test_under_nohup_a_hangup_changes_nothing(model, out, start):
    process = streaming(start, model, out, under=["nohup"])
    with process.stdin:
        process.send_signal(signal.SIGHUP)
    process.finish()
    assert len(parse(out.read_text())) == 1 + 301 * 300


def test_a_rerun_removes_a_dead_draft_but_no_live_one_and_no_users_file(
    model, data, out, start, like_nfs
):
    process = streaming(start, model, out, env=like_nfs)
    with process.stdin:
        (draft,) = others(out)
        names = [f"{draft.name}.copy", draft.name[:-16] + "0" * 16, "scores.csv.draft-1"]
        mine = sorted(out.with_name(name) for name in names)
        for path in mine:
            path.write_text("mine")
        run("predict", model, data, "--out", out, env=like_nfs)
        assert others(out) == sorted([draft, *mine])
        process.kill()
        process.finish(-signal.SIGKILL)
    run("predict", model, data, "--out", out, env=like_nfs)
    assert {path: path.read_text() for path in others(out)} == dict.fromkeys(mine, "mine")


def test_a_kill_just_before_the_rename_is_cleared_up_by_the_rerun(model, data, out, shim):
    faults = {"FAULT_DIRECTORY": str(out), "FAULT_FIRST": "1", "FAULT_LAST": "1"}
    faults |= {"FAULT_ERRNO": str(errno.EIO), "FAULT_SIGNAL": str(int(signal.SIGKILL))}
    environment = {**os.environ, "LD_PRELOAD": str(shim), **faults}
    run("predict", model, data, "--out", out, env=environment, code=-signal.SIGKILL)
    assert (out.read_text(), len(others(out))) == ("old", 1)
    run("predict", model, data, "--out", out)
    assert others(out) == []


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("lr/model.safetensors", "files of the run"),
        ("lr/checkpoints/*/manifest.json", "files of the run"),
        ("guest.run/secret.key", "files of the run"),
        ("stopped/checkpoints/*/shards-00.bin", "files of the run"),
        ("guest.joined/_join.json", "change the join"),
        ("guest.joined/block-*", "change the join"),
    ],
)
def test_a_file_of_a_run_or_a_join_is_not_replaced(model, data, tmp_path, pattern, words):
    stored = shutil.copytree(ROOT / "tests" / "compat" / "format-1", tmp_path / "stored")
    shutil.copytree(stored / "lr" / "checkpoints", stored / "stopped" / "checkpoints")
    (target,) = stored.glob(pattern)
    (tmp_path / "link").symlink_to(target)
    before = snapshot(stored)
    for name in (target, tmp_path / "link"):
        assert words in run("predict", model, data, "--out", name, code=2).stderr
    assert snapshot(stored) == before


def test_scores_may_go_into_a_run_but_not_among_a_joins_rows(model, data, tmp_path):
    stored = shutil.copytree(ROOT / "tests" / "compat" / "format-1", tmp_path / "stored")
    run("predict", model, data, "--out", stored / "lr" / "scores.csv")
    run("predict", model, data, "--out", tmp_path / "report.html")
    run("predict", model, data, "--out", stored / "guest.joined" / "scores.csv", code=2)


@pytest.mark.parametrize(("mode", "kept"), [("w", ""), ("a", "old")])
def test_standard_output_by_name_gets_only_the_rows(model, data, out, mode, kept):
    with open(out, mode) as log:
        words = command("predict", model, data, "--out", "/dev/stdout")
        subprocess.run(words, stdout=log, check=True, timeout=DEADLINE_S)
    assert out.read_text() == kept + run("predict", model, data).stdout


def test_a_name_that_promises_another_format_gets_a_warning(model, data, plain_towers, tmp_path):
    for words, name in [
        (("predict", model, data, "--out"), "scores.csv.gz"),
        (("predict", model, data, "--out"), "scores.pq"),
        (("recommend", plain_towers.run, "--out"), "lists.parquet"),
        (("export", model, data, "--embeddings"), "vectors.parquet"),
    ]:
        assert "does not write the format" in run(*words, tmp_path / name).stderr
        assert "does not write the format" not in run(*words, tmp_path / "plain.csv").stderr


def test_the_file_on_standard_input_is_not_replaced(model, data, out):
    shutil.copyfile(data, out)
    with open(out) as rows:
        assert (
            "also an input" in run("predict", model, "-", "--out", out, stdin=rows, code=2).stderr
        )
    assert out.read_bytes() == data.read_bytes()


FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", '=F("a,b")', " =1", "\tx", "\rx", "-1+2", "-inf"]
FORMULAS += ["\uff1d1", "-1e", "--1"]
HARMLESS = ["-7", "-0.25", "-1,234.5", "-2e-3", "+47", "-5%", "-", "", "a=b", "'=1", "a@b.c"]


def kept(model, name, cells, *flags):
    """The kept column with its name first, the scores, and the warnings about formulas."""
    rows = [[*row, cell] for row, cell in zip(ROWS, [name, *cells], strict=False)]
    text = spell(rows, quoting=csv.QUOTE_ALL)
    done = run("predict", model, "-", "--keep", f"user,{name}", *flags, input=text)
    _, column, scores = map(list, zip(*parse(done.stdout), strict=True))
    return column, scores, [line for line in done.stderr.splitlines() if "formula" in line]


def test_formulas_get_one_warning_or_an_apostrophe(model):
    column, scores, (warning,) = kept(model, "note", FORMULAS + HARMLESS)
    assert column == ["note", *FORMULAS, *HARMLESS]
    assert f'run {len(FORMULAS)} of the kept cells as formulas, as in column "note"' in warning
    escaped = ["note", *(f"'{cell}" for cell in FORMULAS), *HARMLESS]
    assert kept(model, "note", FORMULAS + HARMLESS, "--escape-formulas") == (escaped, scores, [])
    assert kept(model, "note", HARMLESS)[2] == []


def test_a_columns_name_may_be_a_formula_too(model):
    assert len(kept(model, "@home", ["a"])[2]) == 1
    assert kept(model, "@home", ["a"], "--escape-formulas")[0] == ["'@home", "a"]
