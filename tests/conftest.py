import pytest
from halves import Halves
from harness import Started, build_shim, click_rows, command, write_csv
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
