"""The model's bytes depend on the data and the flags, and on nothing else."""

import random
import signal

import pytest
from harness import model_bytes, predict, result, run, train, write_csv
from runs import ENDLESS, EVERY_ROW, MODELS, newest_step, tensors, train_words, wait_for_step


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "flags",
    [[], [*EVERY_ROW, "--epochs", 2, "--optimizer", "ftrl", "--min-count", 60, "--dropout", 0.2]],
    ids=["defaults", "ftrl, admission, dropout"],
)
def test_threads_do_not_change_the_model(clicks, tmp_path, model, flags):
    """With four slices a step, 5 threads leave one over, and 12 form teams."""
    counts = (1, 2, 5, 12)
    for threads in counts:
        train(clicks, tmp_path / str(threads), "--model", model, "--threads", threads, *flags)
    assert len({model_bytes(tmp_path / str(threads)) for threads in counts}) == 1


@pytest.mark.parametrize("model", ["fm", "dcn"])
def test_a_team_that_divides_a_wide_table_by_fields_gives_the_same_model(tmp_path, model):
    draw = random.Random(1)
    rows = [[draw.randrange(2), *(f"v{draw.randrange(9)}" for _ in range(14))] for _ in range(600)]
    data = write_csv(tmp_path / "wide.csv", [["label", *(f"c{at}" for at in range(14))], *rows])
    for threads in (1, 12):
        flags = ["--model", model, "--batch", 200, "--epochs", 1, "--threads", threads]
        train(data, tmp_path / str(threads), *flags)
    assert model_bytes(tmp_path / "1") == model_bytes(tmp_path / "12")


def test_a_batch_too_large_to_prepare_gives_the_model_of_one_that_is_prepared(clicks, tmp_path):
    """Its two slices pull for themselves, unless there is a third thread."""
    for threads in (2, 3):
        flags = ["--model", "fm", "--batch", 8200, "--slice", 4100, "--max-steps", 4, *EVERY_ROW]
        train(clicks, tmp_path / str(threads), *flags, "--threads", threads)
    assert model_bytes(tmp_path / "2") == model_bytes(tmp_path / "3")


@pytest.mark.parametrize("model", MODELS)
def test_rows_on_disk_give_the_same_model_as_rows_in_memory(clicks, tmp_path, model):
    logs = {}
    for memory in ("46M", "1G"):
        flags = ["--model", model, "--epochs", 2, "--threads", 2, "--max-memory", memory]
        logs[memory] = run(*train_words(clicks, tmp_path / memory, *flags)).stderr
    assert "rows on disk" in logs["46M"]
    assert "rows on disk" not in logs["1G"]
    assert model_bytes(tmp_path / "46M") == model_bytes(tmp_path / "1G")


@pytest.mark.parametrize("model", MODELS)
def test_kills_at_seeded_moments_do_not_change_the_model(clicks, tmp_path, start, model):
    draw, out = random.Random(model), tmp_path / "killed"
    flags = ["--model", model, "--dropout", 0.1, *EVERY_ROW]
    for _ in range(5):
        every = f"{draw.randint(1, 20)}steps"
        machine = ["--threads", draw.randint(1, 3), "--checkpoint-every", every]
        target = newest_step(out) + draw.randint(1, 60)
        process = start(*train_words(clicks, out, *flags, *machine, *ENDLESS))
        wait_for_step(process, out, target)
        process.kill()
        process.finish(-signal.SIGKILL)
    saved = newest_step(out)
    assert train(clicks, out, *flags, "--max-steps", saved + 30)["resumed_from_step"] == saved
    train(clicks, tmp_path / "unbroken", *flags, "--max-steps", saved + 30)
    assert model_bytes(out) == model_bytes(tmp_path / "unbroken")


@pytest.mark.parametrize("optimizer", ["adagrad", "ftrl"])
@pytest.mark.parametrize("model", MODELS)
def test_resuming_within_an_epoch_and_at_its_end_is_exact(clicks, tmp_path, model, optimizer):
    flags = ["--model", model, "--optimizer", optimizer, "--batch", 512, *EVERY_ROW]
    per_epoch = train(clicks, tmp_path / "unbroken", *flags, "--epochs", 3)["steps"] // 3
    before = 0
    for steps in (1, per_epoch - 1, per_epoch, per_epoch + 7, 2 * per_epoch, 3 * per_epoch):
        done = train(clicks, tmp_path / "broken", *flags, "--max-steps", steps)
        assert (done["resumed_from_step"], done["steps"]) == (before, steps)
        before = steps
    assert model_bytes(tmp_path / "broken") == model_bytes(tmp_path / "unbroken")


def test_another_seed_gives_other_predictions(clicks, tmp_path):
    for seed in (1, 2):
        train(clicks, tmp_path / str(seed), "--epochs", 1, "--seed", seed)
    assert predict(tmp_path / "1", clicks) != predict(tmp_path / "2", clicks)


@pytest.mark.parametrize("model", MODELS)
def test_the_portable_kernel_learns_as_the_fastest_does(clicks, tmp_path, model):
    scores = {}
    for kernel in ("portable", "auto"):
        train(clicks, tmp_path / kernel, "--model", model, "--epochs", 1, "--kernel", kernel)
        scores[kernel] = result("eval", tmp_path / kernel, clicks, "--kernel", kernel)["auc"]
    assert scores["portable"] > 0.72
    assert scores["portable"] == pytest.approx(scores["auto"], abs=0.002)


def test_files_of_0_1_and_1001_rows_on_4_threads_train_each_row_once(tmp_path):
    header, rows = ["label", "id"], [[i % 2, f"row{i}"] for i in range(1002)]
    parts = {"none.csv": [], "one.csv": rows[:1], "rest.csv": rows[1:]}
    files = [write_csv(tmp_path / name, [header, *part]) for name, part in parts.items()]
    flags = ["--categorical", "id", "--model", "lr", "--threads", 4, "--epochs", 1, *EVERY_ROW]
    flags += ["--batch", 100, "--slice", 16, "--accumulator", 1, "--dense-rate", 1e-9]
    done = result("train", *files, "--label", "label", "--out", tmp_path / "run", *flags)
    assert (done["rows"], done["ids"]) == (1002, 1002)
    # Each id has had one gradient, of a half.
    assert tensors(tmp_path / "run")["ids.accumulators"] == pytest.approx(1.25)
