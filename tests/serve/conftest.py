import pytest
from serving import HEADS, SMALL, Server, fit_everything, fit_plain


@pytest.fixture
def serve(start):
    """Starts a server on a free port of loopback."""

    def starter(run, *flags, under=(), **keywords):
        words = ["serve", run, "--http", "127.0.0.1:0", "--threads", 2, *flags]
        return Server(start(*words, under=under), **keywords)

    return starter


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    return fit_plain(tmp_path_factory.mktemp("models") / "plain", *SMALL)


@pytest.fixture(scope="session")
def everything(tmp_path_factory):
    """Three heads, a history, and both side tables."""
    return fit_everything(tmp_path_factory.mktemp("models") / "everything", *HEADS, *SMALL)
