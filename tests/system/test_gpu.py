"""GPU workers with the table on the host, over the stand-in for CUDA and on any real GPU."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from harness import (
    MUSTER,
    ZOO,
    click_rows,
    model_bytes,
    result,
    run,
    train,
    wait_until,
    write_csv,
)
from safetensors.numpy import load_file

ON_GPU = [name for name in ZOO if name != "din"]  # test_gpu_table.py has those with histories.
SMALL = ["--dim", 5, "--hidden", "12,7", "--batch", 600, "--slice", 256, "--max-steps", 8]

# It loads the library by a relative path, and then leaves the directory.
TRAIN_WITH_LIBRARY = """
import ctypes, os, sys
library = ctypes.CDLL("lib/libmuster.so")
os.chdir("/")
job, error = ctypes.c_void_p(), ctypes.create_string_buffer(8192)
assert library.muster_job_create(b"train", ctypes.byref(job), error) == 0
assert library.muster_job_add(job, sys.argv[1].encode(), error) == 0
for name, value in {"label": "label", "out": sys.argv[2], "max-steps": "2", "gpu": None}.items():
    assert library.muster_job_set(job, name.encode(), value and value.encode(), error) == 0
assert library.muster_job_run(job, error) == 0, error.value
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rows = click_rows(3000)
    rows[0] += ["tags", "weight"]
    for at, row in enumerate(rows[1:]):
        row += ["|".join(f"t{(at + i) % 9}" for i in range(at % 4)), 1 + at % 3]
    return write_csv(tmp_path_factory.mktemp("gpu") / "rows.csv", rows)


@pytest.mark.parametrize(
    "flags",
    [*(["--model", name] for name in ON_GPU), ["--hidden", 9, "--dropout", 0.3, "--slice", 599]],
    ids=[*ON_GPU, "dropout, and a slice of one row"],
)
def test_a_gpu_trains_the_cpus_weights_within_rounding(gpu, data, tmp_path, flags):
    flags = [*SMALL, "--multi", "tags", "--weight", "weight", "--init-scale", 0.1, *flags]
    flags += ["--dense-rate", 0.001]  # Adam turns the rounding of a tiny gradient into a full step.
    on_cpu = train(data, tmp_path / "cpu", *flags)
    on_gpu = train(data, tmp_path / "gpu", *flags, "--gpu-workers", 1)
    assert on_gpu["valid_logloss"] == pytest.approx(on_cpu["valid_logloss"], abs=1e-5)
    wanted, found = (load_file(tmp_path / out / "model.safetensors") for out in ("cpu", "gpu"))
    for name in wanted:  # The accumulators are sums of squared gradients, so they show their scale.
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-4, atol=2e-5, err_msg=name)
    assert model_bytes(tmp_path / "gpu") != model_bytes(tmp_path / "cpu") or "lr" in flags


@pytest.mark.parametrize("name", ["mmoe", "dcn"])
def test_a_gpu_trains_several_heads_as_the_cpu_does(gpu, data, tmp_path, name):
    flags = [*SMALL, "--model", name, "--target", "price", "--target", "weight", "--multi", "tags"]
    train(data, tmp_path / "cpu", *flags, "--init-scale", 0.1)
    train(data, tmp_path / "gpu", *flags, "--init-scale", 0.1, "--gpu")
    wanted, found = (load_file(tmp_path / out / "model.safetensors") for out in ("cpu", "gpu"))
    assert wanted["output.bias"].shape == (3,)
    for key in wanted:
        np.testing.assert_allclose(found[key], wanted[key], rtol=1e-4, atol=2e-5, err_msg=key)


def test_a_gpu_gives_the_same_bytes_on_any_threads_or_with_servers(gpu, data, tmp_path):
    layouts = [["--threads", 1], ["--threads", 3], ["--servers", 2]]
    for number, layout in enumerate(layouts):
        train(data, tmp_path / str(number), *SMALL, "--dropout", 0.1, "--gpu", *layout)
    assert len({model_bytes(tmp_path / str(number)) for number in range(len(layouts))}) == 1


@pytest.mark.parametrize("layout", [["--threads", 2], ["--servers", 1, "--threads", 1]])
def test_each_gpu_runs_whole_trials(fake_gpus, data, tmp_path, layout):
    flags = [*SMALL, "--tune", 2]
    train(data, tmp_path / "two", *flags, "--gpu-workers", 2, *layout)
    # A trial on both devices would have a stream on each, as the winner's training has.
    assert sorted(fake_gpus()) == ["0", "0", "1", "1"]
    train(data, tmp_path / "one", *flags, "--gpu")
    assert model_bytes(tmp_path / "two") == model_bytes(tmp_path / "one")


def test_a_resume_on_the_cpu_warns(gpu, data, tmp_path):
    train(data, tmp_path / "run", *SMALL, "--gpu")
    words = ["train", data, "--label", "label", "--out", tmp_path / "run", *SMALL]
    assert "began with the cuda kernel" in run(*words, "--max-steps", 9).stderr


LONG = [*SMALL, "--max-steps", 100_000, "--patience", 100_000]


def start_training(start, data, out, *flags, **keywords):
    return start("train", data, "--label", "label", "--out", out, *LONG, *flags, **keywords)


def workers_of(out):
    return [member for member in result("status", out)["members"] if member["role"] == "worker"]


@pytest.mark.parametrize("layout", [["--threads", 2], ["--servers", 1, "--threads", 1]])
def test_each_gpu_worker_has_its_own_device(fake_gpus, start, data, tmp_path, layout):
    start_training(start, data, tmp_path / "run", "--gpu-workers", 2, *layout)
    wait_until(lambda: sorted(fake_gpus()) == ["0", "1"], "both devices to work")


@pytest.mark.parametrize(
    ("rank", "size", "local_rank"),
    [
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
        ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ],
)
def test_ranks_on_one_host_take_different_devices(
    fake_gpus, start, data, tmp_path, rank, size, local_rank
):
    """Four ranks go round two hosts, so 1 and 3 share the second. Rank 2 never comes."""
    flags = ["--gpu", "--threads", 1, "--wait-for", 2, "--bind", "127.0.0.1"]
    for number in 0, 1, 3:
        under = ["env", f"{rank}={number}", f"{size}=4", f"{local_rank}={number // 2}"]
        start_training(start, data, tmp_path / "run", *flags, under=under)
    assert sorted(wait_until(lambda: len(fake_gpus()) == 2 and fake_gpus(), "both to work")) == [
        "0",
        "1",
    ]


@pytest.mark.parametrize(("count", "devices"), [(1, ["1"]), (2, ["2", "3"])])
def test_added_workers_under_a_launcher_take_their_tasks_share_of_the_devices(
    fake_gpus, monkeypatch, start, data, tmp_path, count, devices
):
    monkeypatch.setenv("STAND_IN_GPUS", "AAAA")
    start_training(start, data, tmp_path / "run", "--gpu", "--wait-for", count)
    under = ["env", "SLURM_PROCID=4", "SLURM_STEP_NUM_TASKS=8", "SLURM_LOCALID=1"]
    start("worker", tmp_path / "run", "--gpu-workers", count, "--threads", 1, under=under)
    assert (
        sorted(wait_until(lambda: len(fake_gpus()) == count and fake_gpus(), "all to work"))
        == devices
    )


def test_a_killed_gpu_worker_comes_back_on_its_device(fake_gpus, start, data, tmp_path):
    start_training(start, data, tmp_path / "run", "--gpu", "--workers", 2, "--threads", 1)
    wait_until(lambda: len(fake_gpus()) == 2, "both devices to work")
    for worker in workers_of(tmp_path / "run"):
        os.kill(worker["pid"], signal.SIGKILL)
    wait_until(lambda: sorted(fake_gpus()) == ["0", "0", "1", "1"], "both to work again")


def test_an_exact_run_takes_gpu_workers_by_hand_and_refuses_a_cpu_one(
    fake_gpus, start, data, tmp_path
):
    out = tmp_path / "run"
    start_training(start, data, out, "--gpu", "--wait-for", 2)
    start("worker", out, "--gpu-workers", 2, "--threads", 1)
    wait_until(lambda: sorted(fake_gpus()) == ["0", "1"], "both devices to work")
    assert "and the run with cuda" in run("worker", out, code=1).stderr


def test_async_mode_mixes_cpu_and_gpu_workers(fake_gpus, start, data, tmp_path):
    flags = ["--gpu-workers", 1, "--workers", 1, "--threads", 1, "--mode", "async"]
    start_training(start, data, tmp_path / "run", *flags)
    wait_until(fake_gpus, "the device to work")
    wait_until(lambda: len(workers_of(tmp_path / "run")) == 2, "both workers")
    assert fake_gpus() == ["0"]


@pytest.mark.parametrize(
    ("gpus", "flags", "words"),
    [
        ("", ["--gpu"], "no CUDA-capable device"),
        ("AA", ["--gpu-workers", 3], "3 GPU workers need a GPU each, and this process can see 2"),
        ("AB", ["--gpu-workers", 2], "GPU 0 (Model A) and GPU 1 (Model B)"),
        ("A", ["--gpu-workers", 1, "--workers", 1], "mix only with --mode async"),
        ("A", ["--gpu-workers", 1, "--gpu"], "only one of"),
        ("A", ["--gpu", "--precision", "bf16"], "bf16 needs --gpu-table device"),
        ("A", ["--gpu-table", "device"], "give --gpu with no workers"),
        ("AA", ["--gpu-table", "device", "--gpu-workers", 2], "on one GPU in one process"),
        ("A", ["--gpu-table", "device", "--gpu", "--servers", 1], "on one GPU in one process"),
        ("A", ["--gpu", "--listen", "127.0.0.1:0", "--key", "k"], "two parties train on the CPU"),
        ("A", ["--kernel", "portable", "--precision", "bf16"], "portable has no --precision"),
    ],
)
def test_what_cannot_be_is_refused_at_once(
    fake_gpus, monkeypatch, data, tmp_path, gpus, flags, words
):
    monkeypatch.setenv("STAND_IN_GPUS", gpus)
    out = tmp_path / "run"
    assert words in run("train", data, "--label", "label", "--out", out, *flags, code=2).stderr
    assert not out.exists()


def test_a_full_gpu_is_named_with_what_to_lower(fake_gpus, monkeypatch, data, tmp_path):
    monkeypatch.setenv("STAND_IN_BYTES", "10000")
    done = run("train", data, "--label", "label", "--out", tmp_path / "run", "--gpu", code=1)
    assert "GPU 0 is out of memory" in done.stderr
    assert "lower --slice" in done.stderr


@pytest.mark.parametrize("has_module", [False, True])
def test_without_the_module_or_a_gpu_the_flag_says_so(monkeypatch, data, tmp_path, has_module):
    if not has_module:
        monkeypatch.setattr("harness.MUSTER", shutil.copy(MUSTER, tmp_path))
    elif not (MUSTER.parent / "libmuster-gpu.so").exists():
        pytest.skip("there is no nvcc")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for words in (["train", data, "--label", "label", "--out"], ["worker"]):
        message = run(*words, tmp_path / "run", "--gpu-workers", 1, code=2).stderr
        assert "cannot use a GPU" in message
        assert ("nvidia-smi" if has_module else "built where nvcc is") in message


@pytest.mark.parametrize("search", ["", ".", "/absent:", "ABSOLUTE"])
def test_the_module_is_never_loaded_from_the_working_directory(
    stand_in, monkeypatch, data, tmp_path, search
):
    monkeypatch.setattr("harness.MUSTER", shutil.copy(MUSTER, tmp_path))
    here, is_named = os.path.dirname(stand_in), search == "ABSOLUTE"
    monkeypatch.setenv("LD_LIBRARY_PATH", here if is_named else search)
    words = ["train", data, "--label", "label", "--out", tmp_path / "run", *SMALL, "--gpu"]
    done = run(*words, cwd=here, code=0 if is_named else 2)
    assert ("there is no libmuster-gpu.so" in done.stderr) != is_named


@pytest.mark.parametrize("folder", ["bin", "lib"])
def test_the_command_and_the_library_find_the_module_of_their_installation(
    stand_in, monkeypatch, data, tmp_path, folder
):
    for name in "bin", "lib":
        (tmp_path / name).mkdir()
    shutil.copy(os.path.join(os.path.dirname(stand_in), "libmuster-gpu.so"), tmp_path / "lib")
    if folder == "bin":
        monkeypatch.setattr("harness.MUSTER", shutil.copy(MUSTER, tmp_path / "bin"))
        train(data, tmp_path / "run", *SMALL, "--gpu")
    else:
        shutil.copy(MUSTER.with_name("libmuster.so"), tmp_path / "lib")
        words = [sys.executable, "-c", TRAIN_WITH_LIBRARY, data, tmp_path / "run"]
        subprocess.run(words, cwd=tmp_path, check=True)
    assert model_bytes(tmp_path / "run")


def test_bf16_learns_as_fp32_does_or_is_refused(clicks, tmp_path):
    words = ["train", clicks, "--label", "label", "--out", tmp_path / "bf16", "--epochs", 2]
    with open("/proc/cpuinfo") as processor:
        if "avx512_bf16" not in processor.read():
            assert "AVX-512 BF16" in run(*words, "--precision", "bf16", code=2).stderr
            return
    rounded = result(*words, "--precision", "bf16")
    plain = train(clicks, tmp_path / "fp32", "--epochs", 2)
    assert rounded["valid_auc"] == pytest.approx(plain["valid_auc"], abs=0.003)
    train(clicks, tmp_path / "workers", "--epochs", 2, "--precision", "bf16", "--workers", 2)
    assert model_bytes(tmp_path / "workers") == model_bytes(tmp_path / "bf16")
    assert model_bytes(tmp_path / "fp32") != model_bytes(tmp_path / "bf16")
