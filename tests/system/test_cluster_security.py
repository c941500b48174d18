"""Strangers at the ports of a run on loopback: each is dropped and logged, and changes nothing."""

import json
import random
import re
import shutil
import socket
import stat
import struct
import subprocess
from contextlib import ExitStack, suppress

import pytest
from endless import STOPPED, Run, wait_for_log
from harness import DEADLINE_S, run, wait_until

ENDING = ["--max-steps", 150]
OTHER_KEY = "5a" * 32
STOP = b"\x32\x00"  # ToCoordinator.stop
WORKER, SERVER = 1, 2  # Hello.role


def frame(message=b"", version=1, message_size=None, payload_size=0):
    size = len(message) if message_size is None else message_size
    header = struct.pack("<2sHIQ", b"MU", version, size, payload_size)
    return header + message + bytes(-len(message) % 8)


def listeners(process):
    words = ["ss", "--tcp", "--listening", "--numeric", "--processes", "--no-header"]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    return [line.split()[3] for line in lines if f"pid={process.pid}," in line]


class Port:
    """Where one of the test's own processes listens."""

    def __init__(self, process):
        self.process = process
        (self.address,) = listeners(process)
        host, number = self.address.rsplit(":", 1)
        assert host == "127.0.0.1"
        self.number = int(number)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.number), DEADLINE_S)

    def drops(self, why=""):
        return len(re.findall(f"dropped a connection from .*{why}", self.process.log()))

    def expect_drop(self, link, why):
        """The link ends with at most a TLS alert, and the log names it."""
        answer = b""
        with suppress(ConnectionResetError):
            while received := link.recv(4096):
                answer += received
        assert answer == b"" or (answer[0] == 21 and len(answer) == 7)
        line = rf"dropped a connection from 127.0.0.1:{link.getsockname()[1]} .*{why}"
        wait_until(lambda: re.search(line, self.process.log()), line)

    def speak_tls(self, key, sent, *flags):
        """Sends bytes through OpenSSL's own client, and waits to be hung up on."""
        words = ["openssl", "s_client", "-connect", self.address, "-psk", key, "-ign_eof", *flags]
        done = subprocess.run(words, input=sent, capture_output=True, timeout=DEADLINE_S)
        return (done.stdout + done.stderr).decode(errors="replace")


class Cluster:
    """A coordinator and a server. Training waits for the test to add the worker."""

    def __init__(self, start, clicks, directory, *flags):
        self.start, self.run = start, Run(clicks, directory)
        words = self.run.words("--workers", 0, "--wait-for", 1, *flags)
        self.processes = [start(*words), start("server", self.run.out)]
        self.run.wait_for("server", 1)
        self.ports = [Port(process) for process in self.processes]
        self.key = (self.run.out / "run.key").read_text().strip()

    def add_worker(self):
        self.processes.append(self.start("worker", self.run.out))

    def finish(self, code):
        for process in self.processes:
            process.finish(code)
        assert "lost" not in self.processes[0].log()


@pytest.fixture
def training(start, clicks, tmp_path):
    cluster = Cluster(start, clicks, tmp_path)
    cluster.add_worker()
    cluster.run.wait_for_progress()
    return cluster


def check_unharmed(cluster):
    cluster.run.wait_for_progress()
    cluster.run.stop()
    cluster.finish(STOPPED)
    cluster.run.finish_and_check()


def test_bytes_that_are_not_a_handshake_are_dropped(training):
    for port in training.ports:
        for sent in [
            random.Random(1).randbytes(2000),
            b"GET / HTTP/1.1\r\n\r\n",
            frame(STOP),
            frame(payload_size=2**63),
            b"\x16\x03\x01\xff\xff" + bytes(16),  # A TLS record of a huge length.
            b"\x16\x03\x01\x00\x04\x01\xff\xff\xff",  # A ClientHello of one.
        ]:
            with port.connect() as link:
                link.sendall(sent)
                port.expect_drop(link, "TLS failed")
    check_unharmed(training)


def test_silent_connections_are_dropped_and_keep_nobody_out(start, clicks, tmp_path):
    cluster = Cluster(start, clicks, tmp_path, *ENDING)
    with ExitStack() as stack:
        crowds = [[stack.enter_context(it.connect()) for _ in range(260)] for it in cluster.ports]
        assert cluster.run.status()["state"] == "running"
        for port, crowd in zip(cluster.ports, crowds, strict=True):
            port.expect_drop(crowd[0], "too many connections")
            port.expect_drop(crowd[10], "it was silent for 5 s")
            assert all(link.recv(1) == b"" for link in crowd)
            assert port.drops() <= 102, "a flood must not fill the log"
        for port in cluster.ports:
            stack.enter_context(port.connect())
        cluster.add_worker()
        cluster.finish(0)
    cluster.run.check_model(ENDING)


def test_a_member_of_another_run_is_turned_away(training, start, clicks, tmp_path):
    other = Run(clicks, tmp_path / "other")
    run(*other.words("--max-steps", 1, "--workers", 1))
    for port in training.ports:
        for count, role in enumerate(["worker", "server"], 1):
            stranger = start(role, "--coordinator", port.address, "--key", other.out / "run.key")
            stranger.finish(1)
            assert "it has another key" in stranger.log()
            wait_until(lambda port=port, count=count: port.drops("another key") == count, "the log")
    assert len(training.run.status()["members"]) == 3
    check_unharmed(training)


def test_the_key_with_another_runs_id_is_turned_away(training, start, tmp_path):
    stale = tmp_path / "stale"
    stale.mkdir()
    shutil.copy(training.run.out / "run.key", stale)
    record = json.loads((training.run.out / "run.json").read_text())
    record.pop("checksum", None)  # A file without one still opens.
    (stale / "run.json").write_text(json.dumps({**record, "run_id": "0123456789abcdef"}))
    stranger = start("worker", stale)
    wait_for_log(training.processes[0], "its run.json is of another run")
    assert stranger.pid not in training.run.members("worker").values()
    stranger.kill()
    check_unharmed(training)


@pytest.mark.parametrize("name", ["status", "stop"])
def test_a_wrong_key_can_neither_look_nor_stop(training, tmp_path, name):
    record = json.loads((training.run.out / "run.json").read_text())
    record.pop("checksum", None)  # A file without one still opens.
    copy = tmp_path / "copy"
    copy.mkdir()
    (copy / "run.key").write_text(OTHER_KEY)
    coordinator, server = training.ports
    for port, count, changes in [
        (coordinator, 1, {}),
        (coordinator, 2, {"socket": ""}),
        (server, 1, {"socket": "", "address": server.address}),
    ]:
        (copy / "run.json").write_text(json.dumps({**record, **changes}))
        done = run(name, copy, "--json", code=None)
        assert "worker" not in done.stdout
        wait_until(lambda port=port, count=count: port.drops("another key") == count, "the log")
    check_unharmed(training)


@pytest.mark.parametrize("name", ["status", "stop"])
def test_a_wrong_key_is_reported_as_such(start, clicks, tmp_path, name):
    cluster = Cluster(start, clicks, tmp_path)
    (cluster.run.out / "run.key").write_text(OTHER_KEY)
    assert "another key" in run(name, cluster.run.out, code=1).stderr


def test_bad_frames_are_dropped_even_with_the_key(training):
    for port in training.ports:
        for sent, why in [
            (frame(payload_size=2**63), "over the limit"),
            (frame(message_size=2**31), "over the limit"),
            (frame(version=2), "it speaks protocol version 2 and this Muster speaks 1"),
            (frame(b"\xff" * 8), "a malformed message"),
            (b"sixteen bytes..!", "does not speak Muster's protocol"),
        ]:
            before = port.drops(why)
            port.speak_tls(training.key, sent)
            assert port.drops(why) == before + 1
    check_unharmed(training)


@pytest.mark.parametrize("role", [WORKER, SERVER], ids=["worker", "server"])
def test_a_member_of_another_release_is_told_so(training, role):
    port, why = training.ports[0], "another release of Muster"
    for count, revision in enumerate([b"", b"\x40\x7f"], 1):  # Release 0.1 names none.
        hello = bytes([0x08, role]) + revision
        assert why in port.speak_tls(training.key, frame(bytes([0x0A, len(hello)]) + hello))
        assert port.drops(why) == count
    check_unharmed(training)


def test_links_are_tls_1_3_with_an_ephemeral_key(start, clicks, tmp_path):
    cluster = Cluster(start, clicks, tmp_path)
    for port in cluster.ports:
        # This client would also accept the shared key alone, with no exchange.
        said = port.speak_tls(cluster.key, frame(version=2), "-allow_no_dhe_kex")
        assert "TLSv1.3, Cipher is TLS_AES_128_GCM_SHA256" in said
        assert re.search("(Server|Peer) Temp Key: X25519", said)
        assert port.drops("protocol version 2") == 1

        said = port.speak_tls(cluster.key, frame(version=2), "-tls1_2")
        assert "alert protocol version" in said
        wait_for_log(port.process, "TLS failed: unsupported protocol")


def test_by_default_only_loopback_and_the_owner_get_in(start, clicks, tmp_path):
    own = Run(clicks, tmp_path)
    coordinator = start(*own.words("--workers", 1), umask=0)
    own.wait_for_progress()
    assert [address.split(":")[0] for address in listeners(coordinator)] == ["127.0.0.1"] * 2
    assert stat.S_IMODE((own.out / "run.key").stat().st_mode) == 0o600
    key = (own.out / "run.key").read_text().strip()
    assert key not in (own.out / "run.json").read_text() + coordinator.log()


def test_a_run_in_one_process_has_no_port(start, clicks, tmp_path):
    own = Run(clicks, tmp_path)
    process = start(*own.words())
    own.wait_for_progress()
    assert listeners(process) == []
