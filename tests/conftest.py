import subprocess

import pytest
from halves import Halves
from harness import DEADLINE_S, ROOT, click_rows, command, write_csv


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    """A file of 20,000 rows, shared by all tests. Do not change it."""
    return write_csv(tmp_path_factory.mktemp("data") / "clicks.csv", click_rows(20_000))


class Started(subprocess.Popen):
    """A process whose output goes to files, so that it never blocks on a pipe."""

    def __init__(self, words, stem, **keywords):
        self.out_path, self.log_path = stem.with_suffix(".out"), stem.with_suffix(".log")
        with open(self.out_path, "wb") as out, open(self.log_path, "wb") as log:
            super().__init__(words, stdout=out, stderr=log, **keywords)

    def log(self):
        return self.log_path.read_text()

    def finish(self, code=0):
        """Waits for the end, checks the exit code unless it is None, and gives standard output."""
        self.wait(DEADLINE_S)
        assert code is None or self.returncode == code, f"exit {self.returncode}\n{self.log()}"
        return self.out_path.read_text()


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
    library = tmp_path_factory.mktemp("shim") / "fault_shim.so"
    source = ROOT / "tests" / "system" / "fault_shim.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library, source], check=True)
    return library


@pytest.fixture
def halves(tmp_path, start):
    with Halves(tmp_path, start) as made:
        yield made
