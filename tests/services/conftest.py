"""Real servers for the tests here. scripts/services installs them, and runs the tests where there
is no network but loopback."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness import DEADLINE_S

STARTING_S = 600  # OpenSearch takes minutes on a machine that is busy.


@pytest.fixture(scope="session", autouse=True)
def installed():
    """The directory of the servers that are not installed as Debian's packages."""
    if [name for _, name in socket.if_nameindex() if not name.endswith(("tunl0", "sit0"))] != [
        "lo"
    ]:
        pytest.exit("run these tests with scripts/services")
    return Path(os.environ["MUSTER_SERVICES"])


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Starts a server, and waits until `is_up()` neither fails to connect nor says no."""
    started = []

    def starter(words, is_up, **keywords):
        log = tmp_path_factory.mktemp("server") / "log"
        with open(log, "wb") as out:
            server = subprocess.Popen(list(map(str, words)), stdout=out, stderr=out, **keywords)
        started.append(server)

        deadline = time.monotonic() + STARTING_S
        while True:
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            with contextlib.suppress(OSError):
                if is_up(log):
                    return server
            time.sleep(0.2)

    yield starter
    for server in started:
        server.kill()
        server.wait(DEADLINE_S)
