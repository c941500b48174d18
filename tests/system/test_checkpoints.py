"""Which checkpoints are kept, and what a rerun does with damaged ones."""

import json
import shutil

import pytest
from harness import checkpoint_steps, model_bytes, run, train
from runs import EVERY_ROW, checkpoint_path, flip_bit, snapshot, train_words

OFTEN = ["--model", "fm", "--checkpoint-every", "10steps"]
# Large steps overfit soon, which leaves the best checkpoint far behind the newest.
OVERFIT = ["--model", "fm", "--learning-rate", 0.3, "--l2", 0, "--checkpoint-every", "50steps"]

DAMAGE = {
    "a bit of the shards": lambda at: flip_bit(at / "shards-00.bin", 1000),
    "the last bit of the shards": lambda at: flip_bit(at / "shards-00.bin", -1),
    "empty shards": lambda at: (at / "shards-00.bin").write_bytes(b""),
    "no shards": lambda at: (at / "shards-00.bin").unlink(),
    "a bit of the manifest": lambda at: flip_bit(at / "manifest.json", -8),
    "an empty manifest": lambda at: (at / "manifest.json").write_bytes(b""),
    "no manifest": lambda at: (at / "manifest.json").unlink(),
    "a copy of another step": lambda at: shutil.copytree(
        min(at.parent.iterdir()), at, dirs_exist_ok=True
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_newest_checkpoint_falls_back_and_says_so(clicks, tmp_path, damage):
    out, flags = tmp_path / "run", [*OFTEN, *EVERY_ROW, "--max-steps"]
    train(clicks, out, *flags, 30)
    DAMAGE[damage](checkpoint_path(out, 30))
    rerun = run(*train_words(clicks, out, *flags, 40, "--json"))
    assert "checkpoint of step 30 is damaged" in rerun.stderr
    assert json.loads(rerun.stdout)["resumed_from_step"] == 20
    train(clicks, tmp_path / "unbroken", *flags, 40)
    assert model_bytes(out) == model_bytes(tmp_path / "unbroken")


@pytest.mark.parametrize("damage", ["a bit of the shards", "no manifest"])
def test_a_damaged_best_checkpoint_is_trained_again(clicks, tmp_path, damage):
    first = train(clicks, tmp_path, *OVERFIT, "--epochs", 4)
    assert first["best_step"] < first["steps"]
    expected = model_bytes(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    DAMAGE[damage](checkpoint_path(tmp_path, first["best_step"]))
    rerun = run(*train_words(clicks, tmp_path, *OVERFIT, "--epochs", 4))
    assert str(checkpoint_path(tmp_path, first["best_step"])) in rerun.stderr
    assert "falling back to the start" in rerun.stderr
    assert model_bytes(tmp_path) == expected


def test_a_newer_checkpoint_format_is_refused_by_name_and_kept(clicks, tmp_path):
    train(clicks, tmp_path, "--max-steps", 5)
    manifest = checkpoint_path(tmp_path, 5) / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"version":1', '"version":7'))
    before = snapshot(tmp_path)
    refused = run(*train_words(clicks, tmp_path, "--max-steps", 9), code=2)
    assert "checkpoint format 7" in refused.stderr
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ([], [50, 55]),
        (["--keep-checkpoints", 1], [55]),
        (["--keep-checkpoints", 4], [30, 40, 50, 55]),
    ],
)
def test_only_the_newest_checkpoints_are_kept(clicks, tmp_path, flags, kept):
    train(clicks, tmp_path, *OFTEN, *EVERY_ROW, "--max-steps", 55, *flags)
    assert checkpoint_steps(tmp_path) == kept


def test_the_best_checkpoint_is_kept_beside_the_newest(clicks, tmp_path):
    done = train(clicks, tmp_path, *OVERFIT, "--epochs", 9, "--max-steps", 400)
    assert checkpoint_steps(tmp_path) == [done["best_step"], 350, 400]


def test_files_that_are_not_the_runs_own_survive_pruning_and_fresh(clicks, tmp_path):
    train(clicks, tmp_path, *OFTEN, "--max-steps", 10)
    names = ("notes.txt", "checkpoints/notes.txt", "checkpoints/step-000000000010.copy")
    for name in names:
        (tmp_path / name).write_text(name)
    train(clicks, tmp_path, *OFTEN, "--max-steps", 50, "--fresh")
    assert all((tmp_path / name).read_text() == name for name in names)
