"""--gpu-table device and `recommend --gpu`, over the stand-in for CUDA and on any real GPU."""

import json
import random
import re
import signal
import subprocess
from pathlib import Path

import harness
import numpy as np
import pytest
from following import BATCH, follow_words, land, numbered, steps_of, wait_for_files
from harness import (
    DEADLINE_S,
    ROOT,
    ZOO,
    checkpoint_steps,
    click_rows,
    model_bytes,
    result,
    run,
    train,
    wait_until,
    write_csv,
)
from safetensors.numpy import load_file
from shop import ITEMS, USERS, shop_rows
from tastes import event_rows, items_of, read_lists

DEVICE = ["--gpu", "--gpu-table", "device"]
HOST = ["--gpu", "--gpu-table", "host"]
# Adam turns the rounding of a tiny gradient into a full step, so its rate is low.
RATES = ["--init-scale", 0.1, "--dense-rate", 0.001]
# An epoch is 5 steps, and its last batch is short. These widths are those of a fused perceptron.
SMALL = ["--dim", 8, "--hidden", "16,8", "--batch", 150, "--max-steps", 7, "--threads", 1, *RATES]
FIXED = ["--vector", "place", "--weight", "weight", "--ignore", "tags,seen"]
LISTS = ["--ignore", "place", "--multi", "tags", "--sequence", "seen=item"]
LIST_MODELS = {
    "din": [*LISTS, "--model", "din"],
    "mmoe": [*LISTS, "--model", "mmoe", "--target", "weight", "--dropout", 0.2],
}
SIDES = {"users": USERS, "items": ITEMS}
WORKSPACE_BYTES = 64 << 20  # What the module takes for cuBLAS.


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rows, draw = click_rows(800), random.Random(1)
    rows[0] += ["tags", "seen", "place", "weight"]
    for at, row in enumerate(rows[1:]):
        row[4] = row[4] if at % 11 else ""
        row.append("|".join(f"t{(at + i) % 9}" for i in range(at % 4)))
        row.append("|".join(f"i{draw.randrange(100)}" for _ in range(at % 7)))
        row += ["|".join(f"{draw.gauss(0, 1):.2f}" for _ in range(3)), 1 + at % 3]
    return write_csv(tmp_path_factory.mktemp("gpu") / "rows.csv", rows)


def assert_close(found_run, wanted_run, rtol=1e-4, atol=2e-5):
    """The accumulators are sums of squared gradients, so they show a gradient's scale too."""
    found, wanted = (load_file(out / "model.safetensors") for out in (found_run, wanted_run))
    assert found.keys() == wanted.keys()
    for name, tensor in wanted.items():
        if tensor.dtype == np.float32:
            np.testing.assert_allclose(found[name], tensor, rtol=rtol, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], tensor, err_msg=name)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


QUICK_MODELS = ["deepfm", "dcn", "din"]
CASES = {
    **{name: ["--model", name, *(LISTS if name == "din" else FIXED)] for name in QUICK_MODELS},
    "fused dropout": [*FIXED, "--dropout", 0.3],
    "heads and attention": LIST_MODELS["mmoe"],
    "ftrl": [*FIXED, "--optimizer", "ftrl", "--average", 0],
    "centred fm": [*FIXED, "--model", "fm", "--batch", 1024, "--slice", 300, "--max-steps", 2],
    "a closed table": [*LISTS, "--min-count", 3],
}
SLOW_CASES = {
    **{name: ["--model", name, *FIXED] for name in ZOO if name not in QUICK_MODELS},
    "odd widths": [*FIXED, "--dim", 5, "--hidden", "12,7", "--dropout", 0.3],
    "two histories": [*LISTS[:2], "--sequence", "tags=city", *LISTS[4:], "--model", "din"],
    "lr with lists": [*LISTS, "--model", "lr"],
    "held rows of two heads": [*FIXED, "--model", "dcn", "--target", "visits", "--loss", "tweedie"],
    "a batch of one row": [*FIXED, "--batch", 1, "--holdout", 0],
    "wide embeddings": [*FIXED, "--dim", 256, "--hidden", 40, "--max-steps", 2],
    "runs of rows": [*FIXED, "--batch", 8192, "--max-steps", 3],
}


@pytest.mark.parametrize(
    "flags", [*CASES.values(), *map(slow, SLOW_CASES.values())], ids=[*CASES, *SLOW_CASES]
)
def test_it_trains_the_cpus_weights_within_rounding(gpu, data, tmp_path, flags):
    on_cpu = train(data, tmp_path / "cpu", *SMALL, *flags)
    on_gpu = train(data, tmp_path / "gpu", *SMALL, *flags, *DEVICE)
    assert_close(tmp_path / "gpu", tmp_path / "cpu")
    assert on_gpu["ids"] == on_cpu["ids"]
    for name in "valid_logloss", "valid_loss":
        assert on_gpu.get(name) == pytest.approx(on_cpu.get(name), abs=1e-5)


def tower_words(directory, has_times):
    header, *events = event_rows()
    events = events[:1500]
    words = ["train", write_csv(directory / "events.csv", [header, *events]), "--threads", 1]
    words += ["--user", "user", "--item", "item", "--dim", 8, "--slice", 48, "--batch", 144]
    if has_times:
        users, items = (sorted({row[side] for row in events}) for side in (0, 1))
        # With so many items, each of a search's stripes has several.
        sides = {"user": users, "item": [*items, *(f"new{i}" for i in range(500))]}
        for name, ids in sides.items():
            table = [[name, f"{name}_kind"], *([id, f"k{i % 200}"] for i, id in enumerate(ids))]
            words += [f"--{name}s", write_csv(directory / f"{name}s.csv", table)]
        words += ["--time", "time"]
    return [*words, "--max-steps", 5, "--dense-rate", 0.001]


@pytest.mark.parametrize("has_times", [False, True])
def test_two_towers_train_and_validate_as_on_the_cpu(gpu, tmp_path, has_times):
    words = tower_words(tmp_path, has_times)
    on_cpu = result(*words, "--out", tmp_path / "cpu")
    on_gpu = result(*words, "--out", tmp_path / "gpu", *DEVICE)
    assert_close(tmp_path / "gpu", tmp_path / "cpu", rtol=1e-3, atol=1e-4)
    assert on_gpu["valid_ndcg"] == pytest.approx(on_cpu["valid_ndcg"], abs=0.003)
    assert on_gpu["valid_ndcg"] > 0.01


def shop_day(count, number):
    header, *rows = shop_rows(count, number, first_day=number)
    return [["label", *header[1:]], *rows]


def shop_flags(directory):
    """Histories that are built from the events, whose items bring their columns along."""
    users, items = (write_csv(directory / f"{name}.csv", rows) for name, rows in SIDES.items())
    flags = ["--user", "user", "--item", "item", "--time", "when", "--vector", "look"]
    return [*flags, "--users", users, "--items", items, "--weight", "n"]


def list_words(case, data, directory):
    """The command of a short run whose rows have lists."""
    if case.startswith("towers"):
        return tower_words(directory, has_times=case == "towers with times")
    if case == "side tables":
        rows = write_csv(directory / "shop.csv", shop_day(400, 1))
        return ["train", rows, "--label", "label", *SMALL, *shop_flags(directory), "--model", "din"]
    return ["train", data, "--label", "label", *SMALL, *LIST_MODELS[case]]


def test_the_items_of_a_history_bring_their_columns(gpu, data, tmp_path):
    words = list_words("side tables", data, tmp_path)
    run(*words, "--out", tmp_path / "cpu")
    run(*words, "--out", tmp_path / "gpu", *DEVICE)
    assert_close(tmp_path / "gpu", tmp_path / "cpu")


@pytest.mark.parametrize(
    "case", ["din", "towers", slow("mmoe"), slow("side tables"), slow("towers with times")]
)
def test_the_hosts_table_trains_histories_too(gpu, data, tmp_path, case):
    words = [*list_words(case, data, tmp_path), "--out"]
    run(*words, tmp_path / "cpu")
    run(*words, tmp_path / "gpu", *HOST)
    assert_close(tmp_path / "gpu", tmp_path / "cpu", rtol=1e-3, atol=1e-4)
    assert model_bytes(tmp_path / "gpu") != model_bytes(tmp_path / "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("case", ["side tables", "towers with times"])
def test_gpu_workers_of_a_cluster_train_histories_to_the_same_bytes(gpu, data, tmp_path, case):
    words = [*list_words(case, data, tmp_path), *HOST, "--out"]
    run(*words, tmp_path / "alone")
    run(*words, tmp_path / "cluster", "--servers", 2)
    assert model_bytes(tmp_path / "cluster") == model_bytes(tmp_path / "alone")


@pytest.mark.parametrize("case", ["din", "towers", slow("towers with times")])
def test_rows_with_lists_stay_on_the_device_and_give_the_bytes_of_sent_ones(
    fake_gpus, monkeypatch, data, tmp_path, case
):
    def upload_of_a_step(name):
        monkeypatch.setenv("STAND_IN_GRAPHS", str(log := tmp_path / f"{name}.log"))
        said = run(*words, "--out", tmp_path / name).stderr
        assert ("each step uploads its own" in said) == (name == "sent")
        return int(log.read_text().splitlines()[1].split()[1])

    # Two epochs of two towers each line the events up in an order of their own.
    words = [*list_words(case, data, tmp_path), *DEVICE, "--holdout", 0, "--max-steps", 13]
    held = upload_of_a_step("held")
    monkeypatch.setenv("STAND_IN_FREE", "1000")
    sent = upload_of_a_step("sent")
    assert sent > held + 1000
    assert model_bytes(tmp_path / "sent") == model_bytes(tmp_path / "held")


def test_max_memory_counts_what_the_host_keeps_of_held_rows(fake_gpus, tmp_path):
    """That is 16 bytes for each row here, or 2.29 MiB."""
    rows = [["label", "tags"], *([i % 2, f"a|t{i % 5}"] for i in range(150_000))]
    words = ["train", write_csv(tmp_path / "rows.csv", rows), "--label", "label", "--multi", "tags"]
    words += ["--model", "lr", "--holdout", 0, "--max-steps", 1, "--threads", 1, *DEVICE, "--out"]
    refusal = run(*words, tmp_path / "refused", "--max-memory", "20M", code=1).stderr
    least_mib = float(re.search(r"needs about ([\d.]+) MiB", refusal)[1])
    for name, spare_mib in ("sent", 1), ("held", 4):
        said = run(*words, tmp_path / name, "--max-memory", f"{least_mib + spare_mib}M").stderr
        assert ("2.29 MiB of the host's memory" in said) == (name == "sent")
    assert model_bytes(tmp_path / "sent") == model_bytes(tmp_path / "held")


@pytest.fixture(scope="module")
def towers_of_many_items(tmp_path_factory):
    directory = tmp_path_factory.mktemp("towers")
    run(*tower_words(directory, has_times=True), "--out", directory / "run")
    return directory / "run"


@pytest.mark.parametrize(
    "flags", [[], slow(["--include-seen", "--top", 1000])], ids=["ten", "all that tie"]
)
def test_recommend_finds_the_cpus_lists(gpu, towers_of_many_items, flags):
    wanted = read_lists(run("recommend", towers_of_many_items, *flags).stdout)
    found = read_lists(run("recommend", towers_of_many_items, "--gpu", *flags).stdout)
    assert found.keys() == wanted.keys()
    for user, listed in wanted.items():
        assert items_of(found[user]) == items_of(listed)
        assert dict(found[user]) == pytest.approx(dict(listed), abs=1e-5)


def test_recommend_computes_the_users_vectors_on_the_device(
    fake_gpus, monkeypatch, towers_of_many_items, tmp_path
):
    """The threads decide how many users are computed at once, which cuBLAS's bits depend on."""
    monkeypatch.setenv("STAND_IN_GRAPHS", str(log := tmp_path / "graphs"))
    one, three = (run("recommend", towers_of_many_items, "--gpu", "--threads", n) for n in (1, 3))
    assert len(log.read_text().splitlines()) >= 1 + 3
    assert one.stdout == three.stdout


def test_recommend_runs_out_of_memory_alike_on_every_thread(fake_gpus, monkeypatch, tmp_path):
    """The model fits on the device, and the values of the users' long histories do not."""
    events = [["user", "item"], *([f"u{i % 40}", f"i{i // 40}"] for i in range(40_000))]
    words = ["--user", "user", "--item", "item", "--dim", 128, "--max-steps", 1, "--holdout", 0]
    run("train", write_csv(tmp_path / "events.csv", events), *words, "--out", tmp_path / "run")
    monkeypatch.setenv("STAND_IN_BYTES", str(WORKSPACE_BYTES + (20 << 20)))
    said = run("recommend", tmp_path / "run", "--gpu", "--threads", 4, code=1).stderr
    assert "GPU 0 is out of memory" in said
    assert "leave out --gpu" in said


def test_recommend_refuses_more_items_than_the_gpu_finds(fake_gpus, tmp_path):
    events = [["user", "item"], *([f"u{i % 50}", f"i{i}"] for i in range(1001))]
    words = ["--user", "user", "--item", "item", "--dim", 2, "--max-steps", 1, "--holdout", 0]
    run("train", write_csv(tmp_path / "events.csv", events), *words, "--out", tmp_path / "run")
    said = run("recommend", tmp_path / "run", "--gpu", "--top", 1001, code=2).stderr
    assert "--gpu finds up to 1,000 items for a user; lower --top" in said


def test_the_reported_loss_is_the_cpus(gpu, data, tmp_path):
    def losses(out, *flags):
        train(data, out, *SMALL, *FIXED, "--max-steps", 5, *flags)
        lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
        return [line["value"] for line in lines if line.get("name") == "logloss"]

    wanted = losses(tmp_path / "cpu")
    assert len(wanted) >= 2
    assert losses(tmp_path / "gpu", *DEVICE) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("name", ["deepfm", slow("dlrm")])
def test_bf16_rounds_the_products_and_learns_the_same(gpu, data, tmp_path, name):
    flags = [*SMALL, *FIXED, *DEVICE, "--model", name]
    plain = train(data, tmp_path / "fp32", *flags)
    rounded = train(data, tmp_path / "bf16", *flags, "--precision", "bf16")
    assert rounded["valid_logloss"] == pytest.approx(plain["valid_logloss"], abs=0.002)
    assert_close(tmp_path / "bf16", tmp_path / "fp32", rtol=0.2, atol=0.02)
    # cuBLAS may round the factors of dlrm's products, and need not.
    assert model_bytes(tmp_path / "bf16") != model_bytes(tmp_path / "fp32") or name == "dlrm"


@pytest.mark.parametrize("case", ["bf16", slow("din"), slow("towers")])
def test_no_order_of_threads_blocks_or_streams_changes_the_bytes(
    gpu, monkeypatch, data, tmp_path, case
):
    """On a real GPU these are three runs of one command."""
    flags = [*FIXED, "--precision", "bf16"] if case == "bf16" else [*LISTS, "--model", "din"]
    words = ["train", data, "--label", "label", *SMALL, *flags, "--dropout", 0.1]
    words = tower_words(tmp_path, has_times=True) if case == "towers" else words
    for order in "013":
        monkeypatch.setenv("STAND_IN_ORDER", order)
        run(*words, *DEVICE, "--out", tmp_path / order)
    assert len({model_bytes(tmp_path / order) for order in "013"}) == 1


def test_a_step_is_one_small_upload_and_one_graph(fake_gpus, monkeypatch, data, tmp_path):
    monkeypatch.setenv("STAND_IN_GRAPHS", str(log := tmp_path / "graphs"))
    train(data, tmp_path / "run", *SMALL, *FIXED, *DEVICE, "--holdout", 0, "--precision", "bf16")
    launches = [tuple(map(int, line.split())) for line in log.read_text().splitlines()]
    assert [nodes for nodes, _ in launches] == [15] * 7
    assert launches[-1][1] == 256 + 1024 * 8  # The header, and room for the rows' addresses.


@pytest.mark.parametrize("is_held", [True, False], ids=["a holdout", "other files"])
def test_validation_in_several_parts_gives_the_cpus_figures(
    fake_gpus, monkeypatch, tmp_path, is_held
):
    """Rows that the device holds are not uploaded for it, nor read on the host."""
    header, *rows = click_rows(2500)
    table = [[*header, "weight"], *([*row, 1 + at % 3] for at, row in enumerate(rows))]
    path = write_csv(tmp_path / "rows.csv", table)
    flags = [
        "--dim",
        2,
        "--hidden",
        4,
        "--weight",
        "weight",
        "--target",
        "visits",
        "--max-steps",
        1,
    ]
    flags += ["--batch", 50, *(["--holdout", 0.9] if is_held else ["--valid", path])]
    monkeypatch.setenv("STAND_IN_GRAPHS", str(log := tmp_path / "graphs"))
    on_gpu = train(path, tmp_path / "gpu", *flags, *DEVICE)
    on_cpu = train(path, tmp_path / "cpu", *flags)
    assert on_gpu["valid_loss"] == pytest.approx(on_cpu["valid_loss"], abs=1e-5)
    uploads = [int(line.split()[1]) for line in log.read_text().splitlines()]
    assert (uploads[2] == 256 + 1024 * 8) == is_held


@pytest.mark.parametrize("flags", [FIXED, slow([*LISTS, "--model", "din"])], ids=["deepfm", "din"])
def test_a_killed_run_resumes_to_the_same_bytes(gpu, start, data, tmp_path, flags):
    steps = 600 if gpu == "real" else 20  # So that the kill comes before the end.
    flags = [*SMALL, *flags, *DEVICE, "--max-steps", steps, "--patience", 1000, "--dropout", 0.1]
    train(data, tmp_path / "whole", *flags)
    out = tmp_path / "killed"
    words = ["train", data, "--label", "label", "--out", out, "--checkpoint-every", "3steps"]
    first = start(*words, *flags)
    wait_until(lambda: checkpoint_steps(out), "a checkpoint")
    first.send_signal(signal.SIGKILL)
    first.finish(code=None)
    run(*words, *flags)
    assert model_bytes(out) == model_bytes(tmp_path / "whole")


def test_a_run_moves_between_the_cpu_and_the_gpu(gpu, data, tmp_path):
    words = ["train", data, "--label", "label", *SMALL, *FIXED, "--holdout", 0, "--out"]
    run(*words, tmp_path / "cpu")
    run(*words, tmp_path / "moved", "--max-steps", 2)
    there = run(*words, tmp_path / "moved", "--max-steps", 4, *DEVICE).stderr
    assert "from step 2" in there
    assert "goes on with cuda-device" in there
    assert "began with the cuda-device kernel" in run(*words, tmp_path / "moved").stderr
    assert_close(tmp_path / "moved", tmp_path / "cpu")


@pytest.fixture(scope="module")
def many_ids(tmp_path_factory):
    """The flags of a run whose table is 9 MB, and whose rows each have two ids of their own."""
    rows = [["label", "one", "other"], *([i % 3 // 2, f"a{i}", f"b{i}"] for i in range(3000))]
    path = write_csv(tmp_path_factory.mktemp("ids") / "rows.csv", rows)
    flags = ["--model", "fm", "--dim", 190, "--batch", 300, "--holdout", 0, "--threads", 1]
    return ["train", path, "--label", "label", *flags, "--categorical", "one,other", *DEVICE]


def test_checkpoints_are_deltas_that_resume_to_the_same_bytes(gpu, many_ids, tmp_path):
    run(*many_ids, "--out", tmp_path / "whole", "--max-steps", 13)
    words = [*many_ids, "--out", tmp_path / "run", "--checkpoint-every", "11steps"]
    run(*words, "--max-steps", 12)  # Step 11 is fetched and written while step 12 trains.
    assert list(tmp_path.glob("run/checkpoints/step-*12/delta-*"))
    run(*words, "--max-steps", 13)
    assert list(tmp_path.glob("run/checkpoints/step-*13/delta-*13-*"))
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "whole")


def test_what_does_not_fit_stays_on_the_host_with_the_same_bytes(
    fake_gpus, monkeypatch, many_ids, tmp_path
):
    """The device then has too little room for a checkpoint's copy too."""
    words = [*many_ids, "--max-steps", 10, "--batch", 1024]
    assert "do not fit" not in run(*words, "--out", tmp_path / "fits").stderr
    monkeypatch.setenv("STAND_IN_BYTES", str(WORKSPACE_BYTES + (14 << 20)))
    said = run(*words, "--out", tmp_path / "cramped").stderr
    assert "so each step uploads its own" in said
    assert "so it reads them from the host's memory" in said
    assert model_bytes(tmp_path / "cramped") == model_bytes(tmp_path / "fits")


@pytest.mark.slow
@pytest.mark.parametrize("case", ["din", "towers with times"])
def test_the_hosts_table_goes_on_where_the_devices_has_no_room(
    fake_gpus, monkeypatch, data, tmp_path, case
):
    words = [*list_words(case, data, tmp_path), "--holdout", 0, "--out"]
    run(*words, tmp_path / "cpu")
    run(*words, tmp_path / "run", *DEVICE, "--max-steps", 2)
    monkeypatch.setenv("STAND_IN_BYTES", str(WORKSPACE_BYTES // 8))
    assert "--gpu-table host" in run(*words, tmp_path / "run", *DEVICE, code=1).stderr
    said = run(*words, tmp_path / "run", *HOST).stderr
    assert "from step 2" in said
    assert "began with the cuda-device kernel" in said
    assert_close(tmp_path / "run", tmp_path / "cpu", rtol=1e-3, atol=1e-4)


def test_a_batch_that_does_not_fit_costs_no_earlier_run(fake_gpus, monkeypatch, data, tmp_path):
    words = ["train", data, "--label", "label", "--out", tmp_path, *SMALL, *FIXED, *DEVICE]
    run(*words)
    before = checkpoint_steps(tmp_path), model_bytes(tmp_path)
    monkeypatch.setenv("STAND_IN_BYTES", str(WORKSPACE_BYTES + 10_000))
    said = run(*words, "--fresh", code=1).stderr
    assert "GPU 0 is out of memory" in said
    assert "lower --batch" in said
    assert (checkpoint_steps(tmp_path), model_bytes(tmp_path)) == before


def test_a_lost_device_is_an_error_that_loses_nothing(fake_gpus, monkeypatch, data, tmp_path):
    flags = [*SMALL, *FIXED, *DEVICE, "--holdout", 0, "--checkpoint-every", "2steps"]
    train(data, tmp_path / "whole", *flags)
    monkeypatch.setenv("STAND_IN_LAUNCHES", "5")
    said = run("train", data, "--label", "label", "--out", tmp_path / "run", *flags, code=1).stderr
    assert "GPU 0 failed: unspecified launch failure" in said
    monkeypatch.delenv("STAND_IN_LAUNCHES")
    assert train(data, tmp_path / "run", *flags)["resumed_from_step"] in (2, 4)
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "whole")


def test_divergence_is_an_error_and_is_never_saved(gpu, data, tmp_path):
    flags = [*SMALL, *FIXED, *DEVICE, "--learning-rate", 1e6, "--dense-rate", 1e6, "--holdout", 0]
    words = ["train", data, "--label", "label", "--out", tmp_path, *flags, "--max-steps", 3]
    assert "training diverged" in run(*words, code=2).stderr
    assert not checkpoint_steps(tmp_path)


def test_a_sum_that_would_wrap_is_an_error(gpu, tmp_path):
    """In step 2 each row's loss is about 2e10. One sum holds 100 of those, and not 1,000."""
    rows = [["amount", "group"], *([i % 2 * 10, "ab"[i % 2]] for i in range(1000))]
    words = ["train", write_csv(tmp_path / "rows.csv", rows), "--target", "amount", "--model", "lr"]
    words += ["--loss", "squared", "--optimizer", "adagrad", "--learning-rate", 4e5, "--holdout", 0]
    words += ["--max-steps", 2, "--checkpoint-every", "1steps", "--out"]
    run(*words, tmp_path / "fits", "--batch", 100, *DEVICE)
    said = run(*words, tmp_path / "run", "--batch", 1000, *DEVICE, code=2).stderr
    assert "too large for the GPU's sums" in said
    assert result(*words, tmp_path / "run", "--batch", 1000, *HOST)["resumed_from_step"] == 1


@pytest.mark.parametrize(
    "flags",
    [DEVICE, slow([*DEVICE, "--optimizer", "ftrl", "--dropout", 0.1]), slow(HOST)],
    ids=["device", "ftrl and dropout", "host"],
)
def test_a_followed_run_learns_and_forgets_as_on_the_cpu(gpu, monkeypatch, tmp_path, flags):
    """The small accumulators pass their ceiling, and each file has ids that no later one has."""
    files = numbered(3, rows=4 * BATCH, make=shop_day)
    for name, rows in files.items():
        visits = [[f"{name} {i % 9}"] for i in range(len(rows) - 1)]
        land(
            tmp_path / "in", name, [a + b for a, b in zip(rows, [["visit"], *visits], strict=True)]
        )
    common = [*SMALL, *shop_flags(tmp_path), "--batch", BATCH, "--max-steps", steps_of(files)]
    common += ["--expire-after", 1, "--accumulator", 0.001, *flags[len(DEVICE) :]]

    def follow(out, *more):
        return result(*follow_words(tmp_path / "in", tmp_path / out, *common, *more))

    on_cpu, on_gpu = follow("cpu"), follow("gpu", *flags)
    assert on_gpu["ids"] == on_cpu["ids"]
    assert on_gpu["valid_logloss"] == pytest.approx(on_cpu["valid_logloss"], abs=1e-4)
    assert_close(tmp_path / "gpu", tmp_path / "cpu", rtol=1e-2, atol=1e-3)
    monkeypatch.setenv("STAND_IN_ORDER", "3")
    follow("stopped", *flags, "--max-steps", 4)
    follow("stopped", *flags)
    assert model_bytes(tmp_path / "stopped") == model_bytes(tmp_path / "gpu")


@pytest.mark.slow
def test_a_followed_run_gives_the_device_the_items_new_columns(gpu, start, tmp_path):
    def follow(place, *flags):
        place.mkdir()
        flags = [*SMALL, *shop_flags(place), "--batch", BATCH, "--max-steps", 4, *flags]
        land(place / "in", "1.csv", shop_day(2 * BATCH, 1))
        process = start(*follow_words(place / "in", place / "run", *flags))
        wait_for_files(process, place / "run", 1)
        land(place, "items.csv", [ITEMS[0], *([item, "new"] for item, _ in ITEMS[1:])])
        land(place / "in", "2.csv", shop_day(2 * BATCH, 2))
        process.finish()

    follow(tmp_path / "cpu")
    follow(tmp_path / "gpu", *DEVICE)
    assert_close(tmp_path / "gpu/run", tmp_path / "cpu/run")


def test_a_job_that_ends_does_not_ruin_the_graph_that_another_is_recording(gpu, tmp_path):
    program, module = tmp_path / "program", Path(harness.MUSTER).with_name("libmuster-gpu.so")
    sources = ["-Isrc", "-Iinclude", "tests/gpu/close_while_recording.c", module]
    subprocess.run(["cc", "-pthread", *sources, "-o", program], cwd=ROOT, check=True)
    subprocess.run([program], check=True, timeout=DEADLINE_S)


def test_bf16_is_refused_on_a_gpu_that_lacks_it(fake_gpus, monkeypatch, data, tmp_path):
    monkeypatch.setenv("STAND_IN_GPUS", "T")
    words = ["train", data, "--label", "label", "--out", tmp_path, *FIXED, *DEVICE]
    assert "Ampere generation or later" in run(*words, "--precision", "bf16", code=2).stderr


@pytest.mark.slow
def test_trials_run_on_the_device(gpu, data, tmp_path):
    flags = ["--dim", 8, "--hidden", 8, "--epochs", 2, "--tune", 2, *FIXED, *DEVICE]
    assert train(data, tmp_path, *flags)["valid_auc"] > 0.5
