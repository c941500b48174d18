"""The power is cut after each write, sync and rename in turn, and what was not synced is gone."""

import json
import os
import shutil
import signal

import pytest
from harness import click_rows, model_bytes, run, write_csv
from parties import PLAIN, Pair, finish, other, overlapping
from power import Disk, follow, restore, stepping, without_drafts
from runs import train_words


def test_training_goes_on_from_its_last_durable_checkpoint(shim, start, tmp_path):
    root, log = tmp_path.resolve() / "disk", tmp_path / "calls"
    root.mkdir()
    data, out = write_csv(tmp_path / "data.csv", click_rows(12)), root / "run"
    flags = ["--model", "lr", "--threads", 1, "--holdout", 0, "--epochs", 3, "--timeout", "100ms"]
    saving = ["--checkpoint-every", "1steps", "--keep-checkpoints", 1, "--metrics-every", "1h"]
    words = train_words(data, out, *flags, *saving)
    process, wrecks = start(*words, env=stepping(shim, root, log)), {}
    promised = committed = 0
    with Disk(root) as disk:
        for name, path in follow(process, disk, log):
            if name == "rename" and path.parent.name == "checkpoints":
                committed = int(path.name.removeprefix("step-"))
            elif (name, path.name) == ("fsync", "checkpoints"):
                promised = committed
            for wreck in disk.wrecks():
                wrecks[without_drafts(wreck)] = wreck, promised, (name, path)
        process.finish()
        whole = model_bytes(out)
        assert dict(disk.only_synced())[out.relative_to(root) / "model.safetensors"] == whole
    assert promised == 3
    for wreck, step, call in wrecks.values():
        restore(wreck, root)
        if (out / "model.safetensors").exists():
            assert model_bytes(out) == whole, call
        again = run(*words, "--json")
        assert "damaged" not in again.stderr, call
        assert json.loads(again.stdout)["resumed_from_step"] >= step, call
        assert model_bytes(out) == whole, call


def copy_while_frozen(process, directory, copy):
    """The process may have ended, or not yet have made the directory."""
    copy.mkdir(parents=True)
    os.kill(process.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
    if directory.exists():
        shutil.copytree(directory, copy, dirs_exist_ok=True)
    os.kill(process.pid, signal.SIGCONT)


@pytest.mark.parametrize(("role", "flags"), [("leader", []), ("follower", PLAIN)])
def test_a_join_gives_the_same_blocks(shim, start, tmp_path, role, flags):
    """The other party is killed at the same moment."""
    with Pair(tmp_path, start) as pair:
        pair.write(*overlapping(20))
        root, log, kept = pair.directory / "disk", tmp_path / "calls", tmp_path / "kept"
        root.mkdir()
        pair.out(role).symlink_to(root / "joined")
        own = [*flags, "--out", root / "joined", "--threads", 1]
        process = pair.start(role, *own, env=stepping(shim, root, log))
        peer, wrecks = pair.start(other(role), *flags), {}
        with Disk(root) as disk:
            for number, call in enumerate(follow(process, disk, log)):
                new = [wreck for wreck in disk.wrecks() if without_drafts(wreck) not in wrecks]
                if new:
                    copy_while_frozen(peer, pair.out(other(role)), kept / str(number))
                wrecks |= {without_drafts(wreck): (wreck, number, call) for wreck in new}
        finish({role: process, other(role): peer})
        whole = pair.blocks()
        assert len(wrecks) > 4
        for wreck, number, call in wrecks.values():
            restore(wreck, root)
            shutil.rmtree(pair.out(other(role)))
            shutil.copytree(kept / str(number), pair.out(other(role)))
            peer = pair.start(other(role), *flags, "--timeout", "3s")
            finish({role: pair.start(role, *own, "--timeout", "3s"), other(role): peer})
            assert pair.blocks() == whole, call
            pair.check_intersection()
