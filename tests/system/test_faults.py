"""A signal or an error at each call that changes the run directory, placed by fault_shim.c."""

import errno
import json
import os
import random
import re
import shutil
import signal
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import checkpoint_steps, model_bytes, run, train, wait_until, write_csv
from runs import EVERY_ROW, snapshot, train_words

TO_THE_END = 1 << 60


class Call(NamedTuple):
    name: str
    path: Path

    @property
    def saved_step(self):
        is_commit = self.name == "rename" and self.path.parent.name == "checkpoints"
        return int(self.path.name.removeprefix("step-")) if is_commit else 0

    @property
    def may_fail(self):
        """The report and the claim's sign of life are not worth ending a run for."""
        return self.path.name in ("report.html", "owner")


class Scene:
    """One command, the calls that it makes when left alone, and the model that it then gives."""

    def __init__(self, shim, directory, data, *flags):
        self.shim, self.out, self.log = shim, directory.resolve() / "run", directory / "calls"
        self.words = train_words(data, self.out, "--metrics-every", "1h", *flags)
        run(*self.words, env=self.environment())
        self.calls, self.model = self.calls_made(), model_bytes(self.out)
        self.clear()

    def clear(self):
        shutil.rmtree(self.out, ignore_errors=True)

    def environment(self, first=0, last=0, **fault):
        self.log.unlink(missing_ok=True)
        fault |= {"directory": self.out, "log": self.log, "first": first, "last": last or first}
        settings = {f"FAULT_{name.upper()}": str(value) for name, value in fault.items()}
        return {**os.environ, "LD_PRELOAD": str(self.shim), **settings}

    def calls_made(self):
        lines = (line.split("\t") for line in self.log.read_text().splitlines())
        return [Call(name, Path(path)) for name, path in lines]

    def number_of(self, name, file, occurrence=0):
        calls = enumerate(self.calls, 1)
        named = re.compile(re.escape(file) + r"(-\d+)?")  # A checkpoint's draft has a number.
        found = [n for n, call in calls if call.name == name and named.fullmatch(call.path.name)]
        return found[occurrence]

    def check_rerun(self, calls_done):
        """No torn model is left, and the rerun goes on from the last commit to the same bytes."""
        if (self.out / "model.safetensors").exists():
            assert model_bytes(self.out) == self.model
        saved = max((call.saved_step for call in calls_done), default=0)
        rerun = run(*self.words, "--json")
        assert json.loads(rerun.stdout)["resumed_from_step"] == saved
        assert "warning" not in rerun.stderr
        assert model_bytes(self.out) == self.model
        assert len(list(self.out.glob(".*"))) == 1, "one claim, and no drafts"
        self.clear()


@pytest.fixture
def scene(shim, tmp_path):
    """Three saves, a pruning and an export of the best. Three ids keep the writes few."""
    rows = [[int(i % 3 == 0), "abc"[i % 3]] for i in range(24)]
    data = write_csv(tmp_path / "data.csv", [["label", "kind"], *rows])
    opposite = [[1 - label, kind] for label, kind in rows]
    valid = write_csv(tmp_path / "valid.csv", [["label", "kind"], *opposite])
    flags = ["--model", "fm", "--dim", 2, "--threads", 1, "--valid", valid, "--epochs", 3]
    saving = ["--batch", 12, "--checkpoint-every", "2steps", "--keep-checkpoints", 1]
    made = Scene(shim, tmp_path, data, *flags, *saving)
    assert [call.saved_step for call in made.calls if call.saved_step] == [2, 4, 6]
    names = {call.name for call in made.calls}
    assert names == {"write", "pwrite", "fsync", "close", "rename", "mkdir"}
    return made


def test_a_draft_is_synced_before_its_rename_and_the_new_name_after(scene):
    unsynced, commits = set(), 0
    for call, following in zip(scene.calls, scene.calls[1:], strict=False):
        if call.name in ("write", "pwrite") and not call.may_fail:
            unsynced.add(call.path)
            if call.path.name not in ("model.safetensors", "run.json", "run.key"):
                unsynced.add(call.path.parent)
        elif call.name == "fsync":
            unsynced.discard(call.path)
        elif call.saved_step or call == ("rename", scene.out / "model.safetensors"):
            assert not unsynced
            assert following == ("fsync", call.path.parent)
            commits += 1
    assert commits == 4


def test_a_kill_after_any_call_leaves_the_last_commit_whole(scene):
    for number in range(1, len(scene.calls) + 1):
        print("killed after", number, scene.calls[number - 1])
        environment = scene.environment(number, signal=int(signal.SIGKILL))
        run(*scene.words, env=environment, code=-signal.SIGKILL)
        scene.check_rerun(scene.calls[:number])


@pytest.mark.parametrize(
    ("cause", "last"),
    [(errno.ENOSPC, 0), (errno.EROFS, TO_THE_END)],
    ids=["full for a moment", "read-only from then on"],
)
def test_a_failure_of_any_call_names_the_path_and_spares_the_last_commit(scene, cause, last):
    exported = scene.number_of("rename", "model.safetensors") + 1  # The directory's sync.
    for number, call in enumerate(scene.calls, 1):
        print("failed at", number, call)
        done = run(*scene.words, env=scene.environment(number, last, errno=cause), code=None)
        if done.returncode == 0:
            # Once the model is durable, only the record of the end in run.json is left to fail.
            failed = scene.calls_made()[number - 1 : min(last or number, exported)]
            assert all(made.may_fail for made in failed)
            scene.check_rerun(scene.calls)
        else:
            message = done.stderr.splitlines()[-1]
            assert done.returncode == 1, message
            assert str(scene.out) in message
            assert os.strerror(cause) in message
            assert not list(scene.out.glob(".claim-*/**/*.bin")), "a draft keeps its space"
            scene.check_rerun(scene.calls[: number - 1])


def test_only_a_directory_may_refuse_to_be_synced(scene):
    """EINVAL is the answer of a file system that has no such call."""
    for name, code in [("run", 0), ("checkpoint", 0), ("checkpoints", 0), ("shards-00.bin", 1)]:
        environment = scene.environment(scene.number_of("fsync", name), errno=errno.EINVAL)
        run(*scene.words, env=environment, code=code)
        assert code != 0 or model_bytes(scene.out) == scene.model
        scene.clear()


@pytest.mark.parametrize(
    "flags", [[], ["--min-count", 40, "--optimizer", "ftrl"]], ids=["plain", "admitted ids"]
)
def test_a_kill_at_a_seeded_call_does_not_move_early_stopping(shim, clicks, tmp_path, flags):
    schedule = ["--eval-every", 20, "--patience", 3, "--checkpoint-every", "30steps"]
    scene = Scene(shim, tmp_path, clicks, "--dim", 4, *schedule, *flags)
    for number in random.Random(8).sample(range(1, len(scene.calls)), 5):
        environment = scene.environment(number, signal=int(signal.SIGKILL))
        run(*scene.words, env=environment, code=-signal.SIGKILL)
        scene.check_rerun(scene.calls[:number])


def test_signals_all_through_a_save_let_it_commit(scene):
    first = scene.number_of("pwrite", "shards-00.bin")
    environment = scene.environment(first, TO_THE_END, signal=int(signal.SIGTERM))
    run(*scene.words, env=environment, code=128 + signal.SIGTERM)
    assert checkpoint_steps(scene.out)[0] == 2  # Training went on meanwhile, and may save again.
    scene.check_rerun(scene.calls_made())


def freeze(scene, start, number):
    process = start(*scene.words, env=scene.environment(number, signal=int(signal.SIGSTOP)))
    wait_until(lambda: os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG), "the freeze")
    return process


def without_metrics(out):
    return {name: content for name, content in snapshot(out).items() if name != "metrics.jsonl"}


@pytest.mark.parametrize(
    "moment",
    [("fsync", "checkpoint", 1), ("fsync", "checkpoints", 2), ("close", "model.safetensors")],
    ids=["about to commit", "about to prune", "about to export"],
)
def test_a_frozen_run_is_taken_over_and_commits_nothing_on_waking(scene, start, moment):
    frozen = freeze(scene, start, scene.number_of(*moment))
    taker = run(*scene.words, "--timeout", "1s", "--fresh", "--seed", 2)
    assert f"over from process {frozen.pid}" in taker.stderr
    before = without_metrics(scene.out)
    frozen.send_signal(signal.SIGCONT)
    frozen.finish(1)
    assert "taken over" in frozen.log()
    assert without_metrics(scene.out) == before


def test_a_run_that_was_taken_over_adds_nothing_to_the_metrics(scene, start):
    frozen = freeze(scene, start, scene.number_of("fsync", "checkpoints"))
    run(*scene.words, "--timeout", "1s")
    assert model_bytes(scene.out) == scene.model
    before = (scene.out / "metrics.jsonl").read_text()
    frozen.send_signal(signal.SIGCONT)
    frozen.finish(1)
    assert (scene.out / "metrics.jsonl").read_text() == before


def test_a_run_whose_directory_was_deleted_leaves_a_new_run_there_alone(scene, start, clicks):
    frozen = freeze(scene, start, scene.number_of("fsync", "checkpoints"))
    scene.clear()
    train(clicks, scene.out, "--model", "lr", "--epochs", 1)
    before = snapshot(scene.out)
    frozen.send_signal(signal.SIGCONT)
    frozen.finish(1)
    assert snapshot(scene.out) == before


def test_of_two_runs_that_both_found_the_directory_free_the_slower_is_refused(scene, start):
    slower = freeze(scene, start, scene.number_of("pwrite", "owner"))
    run(*scene.words)
    before = snapshot(scene.out)
    slower.send_signal(signal.SIGCONT)
    slower.finish(1)
    assert "in use by another run" in slower.log()
    assert snapshot(scene.out) == before


@pytest.fixture
def ending(shim, clicks, tmp_path):
    """A run with no validation, whose only checkpoint is saved while its model is synced."""
    return Scene(shim, tmp_path, clicks, "--model", "lr", *EVERY_ROW, "--epochs", 1)


def test_the_last_checkpoint_is_committed_between_the_models_writing_and_its_sync(ending):
    saved = next(number for number, call in enumerate(ending.calls, 1) if call.saved_step)
    assert ending.number_of("pwrite", "model.safetensors", -1) < saved
    assert saved < ending.number_of("fsync", "model.safetensors")
    assert ending.number_of("fsync", "shards-00.bin") < saved, "a small one is always synced"


def test_a_model_that_found_the_disk_full_leaves_the_last_checkpoint(ending):
    number = ending.number_of("pwrite", "model.safetensors")
    run(*ending.words, env=ending.environment(number, errno=errno.ENOSPC), code=1)
    assert not (ending.out / "model.safetensors").exists()
    ending.check_rerun(ending.calls)


def test_a_last_checkpoint_that_found_the_disk_full_is_saved_again(ending):
    mkdirs = [call.path.name for call in ending.calls if call.name == "mkdir"]
    number = 1 + mkdirs.index("checkpoint-1")
    failed = run(
        *ending.words, env=ending.environment(number, call="mkdir", errno=errno.ENOSPC), code=1
    )
    assert os.strerror(errno.ENOSPC) in failed.stderr.splitlines()[-1]
    assert not (ending.out / "model.safetensors").exists()
    assert checkpoint_steps(ending.out) != []
    ending.check_rerun(ending.calls)
