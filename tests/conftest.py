import os
import shutil
import subprocess

import pytest
from halves import Halves
from harness import MUSTER, ROOT, Started, build_shim, click_rows, command, write_csv
from tastes import train_towers


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    """A file of 20,000 rows, shared by all tests. Do not change it."""
    return write_csv(tmp_path_factory.mktemp("data") / "clicks.csv", click_rows(20_000))


@pytest.fixture(scope="session")
def plain_towers(tmp_path_factory):
    """A two-tower model with no times and no side tables. Do not change it."""
    return train_towers(tmp_path_factory.mktemp("towers"), has_times=False)


@pytest.fixture(scope="session")
def timed_towers(tmp_path_factory):
    """A two-tower model with times and both side tables. Do not change it."""
    return train_towers(tmp_path_factory.mktemp("towers"), has_times=True)


@pytest.fixture(params=["plain_towers", "timed_towers"])
def towers(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def start(tmp_path_factory):
    """Starts muster in the background, after the words of `under`. Kills what is left."""
    started, logs = [], tmp_path_factory.mktemp("logs")

    def starter(*args, under=(), **keywords):
        words = [*map(str, under), *command(*args)]
        started.append(Started(words, logs / str(len(started)), **keywords))
        return started[-1]

    yield starter
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    return build_shim(tmp_path_factory.mktemp("shim"))


@pytest.fixture
def halves(tmp_path, start):
    with Halves(tmp_path, start) as made:
        yield made


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """A copy of the command, with the GPU module built over tests/gpu's stand-in beside it."""
    place = tmp_path_factory.mktemp("stand-in")
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas"]
    flags += ["-shared", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off"]
    flags += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    sources = ["-Itests/gpu", "-Isrc", "-Iinclude", "-xc++", "src/gpu/module.cu"]
    subprocess.run(
        ["c++", *flags, *sources, "-o", place / "libmuster-gpu.so"], cwd=ROOT, check=True
    )
    return shutil.copy(MUSTER, place)


@pytest.fixture
def fake_gpus(stand_in, monkeypatch, tmp_path):
    """Gives the devices that have done work, once for each stream."""
    monkeypatch.setattr("harness.MUSTER", stand_in)
    monkeypatch.setenv("STAND_IN_GPUS", "AA")
    monkeypatch.setenv("STAND_IN_LOG", str(log := tmp_path / "streams"))
    log.touch()
    return lambda: log.read_text().split()


@pytest.fixture(params=["stand-in", "real"])
def gpu(request):
    """Runs a test over the stand-in for CUDA, and again on a real GPU if there is one."""
    if request.param == "stand-in":
        request.getfixturevalue("fake_gpus")
    elif "MUSTER_NEEDS_GPU" not in os.environ and not (
        os.path.exists("/dev/nvidiactl") and (MUSTER.parent / "libmuster-gpu.so").exists()
    ):
        pytest.skip("there is no GPU, or no nvcc")
    return request.param
