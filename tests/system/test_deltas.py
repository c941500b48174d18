"""Checkpoints of a table that is large enough to get deltas, and training that goes on while they
are written. Merges, removals and growth have their tests in tests/unit/deltas_test.c."""

import errno
import json
import os
import random
import shutil
import signal
from pathlib import Path

import pytest
from harness import checkpoint_steps, model_bytes, run, train, wait_until, write_csv
from parties import ROLES, finish
from power import Disk, follow, restore, stepping, without_drafts
from runs import ENDLESS, checkpoint_path, flip_bit, metrics, newest_step, train_words

from cluster import STOPPED

IDS, BATCH = 1600, 16  # An id takes 3 kB, and a step changes a hundredth of them.
EPOCH = IDS // BATCH
WIDE = ["--model", "fm", "--dim", 256, "--average", 0.2, "--min-count", 1, "--batch", BATCH]
PLAIN = [*WIDE, *ENDLESS, "--holdout", 0, "--threads", 1, "--metrics-every", "1h"]
EACH_STEP = ["--checkpoint-every", "1steps"]


def rows():
    draw = random.Random(1)
    yield ["label", "user", "kind"]
    for number in range(IDS):
        yield [int(draw.random() < 0.3 + number % 2 * 0.4), f"u{number}", "ab"[number % 2]]


def manifest(out, step=None):
    return json.loads(
        (checkpoint_path(out, step or newest_step(out)) / "manifest.json").read_text()
    )


def shimmed(shim, directory, log, **settings):
    """The model's many writes do not count."""
    settings |= {"directory": directory, "log": log, "except": "model.safetensors"}
    faults = {f"FAULT_{name.upper()}": str(value) for name, value in settings.items()}
    return {**os.environ, "LD_PRELOAD": str(shim), **faults}


class Base:
    """A run that has saved one epoch whole, for tests to go on from."""

    def __init__(self, directory):
        self.data, self.out = write_csv(directory / "data.csv", rows()), directory / "base"
        self.models = {}
        train(self.data, self.out, *PLAIN, "--max-steps", EPOCH)
        (self.out / "model.safetensors").unlink()

    def copy(self, out):
        shutil.rmtree(out, ignore_errors=True)
        return shutil.copytree(self.out, out)

    def words(self, out, steps, *flags):
        return train_words(self.data, out, *PLAIN, "--max-steps", EPOCH + steps, *flags, "--json")

    def go_on(self, out, steps, *flags, **keywords):
        """Gives how many steps past the epoch it resumed from, and its messages."""
        done = run(*self.words(out, steps, *flags), **keywords)
        assert model_bytes(out) == self.unbroken(steps)
        return json.loads(done.stdout)["resumed_from_step"] - EPOCH, done.stderr

    def unbroken(self, steps):
        """The model of a run that saves only at its end, and so has no delta."""
        if steps not in self.models:
            out = self.out.with_name(f"unbroken-{steps}")
            run(*self.words(out, steps, "--checkpoint-every", "1h"))
            assert "deltas" not in manifest(out)
            self.models[steps] = model_bytes(out)
        return self.models[steps]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return Base(tmp_path_factory.mktemp("deltas"))


def test_a_step_that_changes_a_hundredth_writes_little_more(base, tmp_path):
    out = base.copy(tmp_path / "run")
    base.go_on(out, 3, *EACH_STEP)
    older, newer = (checkpoint_path(out, EPOCH + steps) for steps in (2, 3))
    (added,) = {path.name for path in newer.iterdir()} - {path.name for path in older.iterdir()}
    assert added == f"delta-{EPOCH + 3:012}-00.bin"
    assert all(path.samefile(newer / path.name) for path in older.glob("*.bin"))
    written = (newer / added).stat().st_size + (newer / "manifest.json").stat().st_size
    assert written < 0.02 * (newer / "shards-00.bin").stat().st_size
    assert manifest(out)["version"] == 2
    deltas = sum(path.stat().st_size for path in newer.glob("delta-*"))
    assert metrics(out, "checkpoint_bytes")[-1]["value"] == deltas


def test_deltas_are_merged_and_move_between_threads_and_any_servers(base, tmp_path):
    out, done = base.copy(tmp_path / "run"), 0
    for steps, servers, deltas in [(3, 3, 3), (15, 0, 15), (19, 2, 3), (60, 0, None)]:
        cluster = ["--servers", servers, "--workers", 1] if servers else []
        assert base.go_on(out, steps, *EACH_STEP, *cluster)[0] == done
        sizes = [path.stat().st_size for path in checkpoint_path(out, EPOCH + steps).glob("*.bin")]
        assert sum(sizes) <= 1.5 * sum(shard["size"] for shard in manifest(base.out)["shards"])
        assert deltas is None or len(manifest(out)["deltas"]) == deltas
        done = steps
    first = checkpoint_path(base.out, EPOCH) / "shards-00.bin"
    assert (checkpoint_path(out, EPOCH + 60) / first.name).read_bytes() != first.read_bytes()


@pytest.mark.parametrize(
    ("name", "resumes_from"), [(f"delta-{EPOCH + 2:012}-00.bin", 1), ("shards-00.bin", -EPOCH)]
)
def test_damage_costs_the_checkpoints_that_share_the_file(base, tmp_path, name, resumes_from):
    out = base.copy(tmp_path / "run")
    base.go_on(out, 2, *EACH_STEP)
    (out / "model.safetensors").unlink()
    flip_bit(checkpoint_path(out, EPOCH + 2) / name, 100)
    resumed, messages = base.go_on(out, 3)
    assert resumed == resumes_from
    assert f"{name} does not match its checksum" in messages


def test_the_best_checkpoint_and_the_last_pass_are_the_same_without_hard_links(
    base, shim, tmp_path
):
    data, flags = base.data, [*WIDE, "--model", "deepfm", "--hidden", 4, "--threads", 1]
    train(data, tmp_path / "parent", *flags, "--epochs", 1, "--holdout", 0)
    flags += ["--init-from", tmp_path / "parent", "--holdout", 0.02, *EACH_STEP]
    flags += ["--eval-every", 2, "--patience", 9, "--max-steps", 9]
    done = train(data, tmp_path / "linked", *flags)
    assert done["last_pass_rows"] > 0
    assert checkpoint_steps(tmp_path / "linked") == sorted({done["best_step"], 8, 9})
    assert "deltas" in manifest(tmp_path / "linked", done["best_step"])

    refusal = {"call": "link", "first": 1, "last": 1 << 60, "errno": errno.EPERM}
    out = tmp_path.resolve() / "whole"
    train(data, out, *flags, env=shimmed(shim, out, tmp_path / "calls", **refusal))
    assert "link" in (tmp_path / "calls").read_text()
    assert not list(out.glob("checkpoints/*/delta-*"))
    assert model_bytes(out) == model_bytes(tmp_path / "linked")


def step_of(out):
    asked = run("status", out, "--json", code=None)
    return json.loads(asked.stdout)["step"] if asked.returncode == 0 else 0


@pytest.mark.parametrize("cluster", [[], ["--servers", 2, "--workers", 1]], ids=str)
def test_training_goes_on_while_a_checkpoint_cannot_be_written(
    base, shim, start, tmp_path, cluster
):
    """An epoch changes every entry before the first is written, so most of them are spilled."""
    out, hold = base.copy(tmp_path.resolve() / "run"), tmp_path / "hold"
    for path in out.glob("checkpoints/*"):
        shutil.rmtree(path)
    hold.touch()
    saving = ["--checkpoint-every", f"{10 * EPOCH}steps", "--keep-checkpoints", 9]
    environment = shimmed(shim, out, tmp_path / "calls", hold=hold)
    process = start(*base.words(out, 10 * EPOCH, *saving, *cluster), env=environment)
    wait_until(lambda: step_of(out) == 11 * EPOCH, "the last step")
    assert checkpoint_steps(out) == []
    hold.unlink()
    process.finish()
    assert checkpoint_steps(out) == [10 * EPOCH, 11 * EPOCH]
    shutil.rmtree(checkpoint_path(out, 11 * EPOCH))
    (out / "model.safetensors").unlink()
    assert base.go_on(out, 10 * EPOCH)[0] == 9 * EPOCH


def join_wide(halves):
    table = [[f"r{number}" if number else "id", *row] for number, row in enumerate(rows())]
    halves.join_as("joined", [[row[:2] + row[3:] for row in table], [row[::2] for row in table]])
    return [*WIDE, *ENDLESS, "--holdout", 0, "--threads", 1]


def test_two_parties_go_on_while_one_cannot_write_and_prune_only_afterwards(halves, shim, tmp_path):
    flags, hold, out = join_wide(halves), tmp_path / "hold", halves.run("follower")
    halves.train(*flags, "--max-steps", EPOCH)
    hold.touch()
    flags += ["--checkpoint-every", "10ms", "--keep-checkpoints", 1]
    environment = shimmed(shim, out, tmp_path / "calls", hold=hold)
    started = {
        "leader": halves.start_training("leader", *flags),
        "follower": halves.start_training("follower", *flags, env=environment),
    }
    saved = wait_until(lambda: checkpoint_steps(halves.run("leader"))[1:], "a checkpoint")[0]
    wait_until(lambda: step_of(out) > saved + EPOCH, "another epoch")
    assert [checkpoint_steps(halves.run(role)) for role in ROLES] == [[EPOCH, saved], [EPOCH]]
    hold.unlink()
    wait_until(lambda: checkpoint_steps(halves.run("leader"))[0] > EPOCH, "the pruning")
    started["follower"].terminate()
    for process in started.values():
        process.finish(STOPPED)

    # The halves carry an id that comes from their last checkpoints, whose layers now differ.
    flags += ["--max-steps", newest_step(out) + 2]
    finish(halves.start_both_training(*flags, *EACH_STEP))
    assert any("deltas" in manifest(out, step) for step in checkpoint_steps(out))
    assert halves.models() == halves.unbroken(*flags, "--checkpoint-every", "1h")


def calls_of_two_saves(base, shim, out, log):
    """Each writes a delta and prunes: the first while training goes on, the second at the end."""
    flags = [*EACH_STEP, "--keep-checkpoints", 1]
    base.go_on(base.copy(out), 2, *flags, env=shimmed(shim, out, log))
    calls = [line.split("\t") for line in log.read_text().splitlines()]
    numbers = [number for number, (_, path) in enumerate(calls, 1) if "/checkpoint" in path]
    assert [name for name, _ in calls].count("link") == 3
    return flags, calls, range(numbers[1], numbers[-1] + 2)  # The first syncs what it resumes from.


def commits_among(calls):
    return sum(name == "rename" and "/checkpoints/" in path for name, path in calls)


@pytest.mark.slow
def test_a_kill_or_a_failure_at_any_call_of_a_delta_spares_the_last_commit(base, shim, tmp_path):
    out, log = tmp_path.resolve() / "run", tmp_path / "calls"
    flags, calls, numbers = calls_of_two_saves(base, shim, out, log)
    for number in numbers:
        print(number, calls[number - 1])
        words, at = base.words(out, 2, *flags), {"first": number, "last": number}
        base.copy(out)
        run(*words, env=shimmed(shim, out, log, signal=9, **at), code=-signal.SIGKILL)
        resumed, messages = base.go_on(out, 2, *flags)
        assert (resumed, "warning" in messages) == (commits_among(calls[:number]), False)

        base.copy(out)
        done = run(*words, env=shimmed(shim, out, log, errno=errno.ENOSPC, **at), code=None)
        has_base_instead = calls[number - 1][0] in ("link", "mkdir")
        assert done.returncode == (0 if has_base_instead else 1), done.stderr
        assert not list(out.glob(".claim-*/**/*.bin")), "a draft keeps its space"
        resumed, messages = base.go_on(out, 2, *flags)
        # A run that fails in its last save tries once more before it exits.
        assert resumed in (2, 2 if has_base_instead else commits_among(calls[: number - 1]))
        assert "warning" not in messages


def synced_shards(log):
    calls = (line.split("\t") for line in log.read_text().splitlines())
    return [Path(path) for name, path in calls if name == "fsync" and path.endswith(".bin")]


@pytest.mark.parametrize(("keep", "is_synced"), [(2, False), (1, True)])
def test_the_last_checkpoint_is_not_synced_if_the_one_before_is_kept(
    base, shim, tmp_path, keep, is_synced
):
    out, log = base.copy(tmp_path.resolve() / "run"), tmp_path / "calls"
    base.go_on(out, 2, *EACH_STEP, "--keep-checkpoints", keep, env=shimmed(shim, out, log))
    resumed, *written = synced_shards(log)
    assert resumed == checkpoint_path(out, EPOCH) / "shards-00.bin", "it was its run's last"
    steps = [EPOCH + 1, EPOCH + 2][: 1 + is_synced]
    assert [path.name for path in written] == [f"delta-{step:012}-00.bin" for step in steps]


def test_a_large_model_is_synced_early_and_a_failure_of_that_is_not_lost(base, shim, tmp_path):
    out, log = base.copy(tmp_path.resolve() / "run"), tmp_path / "calls"
    syncs = {**shimmed(shim, out, log, call="fsync"), "FAULT_EXCEPT": "/checkpoint"}
    base.go_on(out, 1, env=syncs)
    paths = log.read_text().splitlines()
    early, _ = (number for number, path in enumerate(paths, 1) if "model.safetensors" in path)
    fault = {"FAULT_FIRST": str(early), "FAULT_LAST": str(early), "FAULT_ERRNO": str(errno.EIO)}
    failed = run(*base.words(base.copy(out), 1), env=syncs | fault, code=1)
    assert os.strerror(errno.EIO) in failed.stderr
    assert not (out / "model.safetensors").exists()
    assert base.go_on(out, 1)[0] == 1


@pytest.mark.parametrize(("saving", "falls_back_to"), [("99steps", 99 - EPOCH), ("1h", -EPOCH)])
def test_a_power_cut_after_the_end_spares_the_model_and_the_run_can_go_on(
    base, shim, start, tmp_path, saving, falls_back_to
):
    root, log = tmp_path.resolve() / "disk", tmp_path / "calls"
    root.mkdir()
    out, environment = root / "run", {**stepping(shim, root, log), "FAULT_CALL": "fsync"}
    with Disk(root) as disk:
        process = start(*base.words(out, 2, "--checkpoint-every", saving), env=environment)
        list(follow(process, disk, log))
        process.finish()
        wreck = tuple(disk.only_synced())
    for steps in (2, 3):
        restore(wreck, root)
        assert model_bytes(out) == base.unbroken(2)
        resumed, messages = base.go_on(out, steps, "--timeout", "100ms")
        assert resumed == falls_back_to
        assert f"the checkpoint of step {EPOCH + 2} is damaged" in messages


@pytest.mark.slow
def test_a_power_cut_at_any_call_of_a_delta_spares_the_last_durable_one(
    base, shim, start, tmp_path
):
    root, log = tmp_path.resolve() / "disk", tmp_path / "calls"
    out, flags = base.copy(root / "run"), [*EACH_STEP, "--keep-checkpoints", 1]
    wrecks, promised = {}, 0
    with Disk(root) as disk:
        for path in [root, *root.rglob("*")]:
            disk.sync(path)
        process = start(*base.words(out, 2, *flags), env=stepping(shim, root, log))
        for name, path in follow(process, disk, log):
            promised += (name, path.name) == ("fsync", "checkpoints")
            if path.name != "model.safetensors":
                wrecks |= {without_drafts(each): (each, promised) for each in disk.wrecks()}
        process.finish()
    assert promised == 2
    for wreck, steps in wrecks.values():
        restore(wreck, root)
        resumed, messages = base.go_on(out, 2, *flags, "--timeout", "100ms")
        assert resumed >= steps
        assert "damaged" not in messages
