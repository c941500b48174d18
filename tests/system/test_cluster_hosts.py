"""Members on hosts of their own. A namespace hides Unix sockets too, so every link is TLS."""

import json
import shutil

import pytest
from endless import STOPPED, Run, wait_for_log
from namespaces import Network

ENDING = ["--max-steps", 150]


@pytest.fixture
def network():
    with Network() as made:
        yield made


def peers_of(host):
    lines = host.run("ss", "--tcp", "--numeric", "--no-header", "state", "established")
    return {line.split()[3].rsplit(":", 1)[0] for line in lines.splitlines()}


class Spread:
    """A coordinator, servers and two workers, each on its own host, that have begun to train."""

    def __init__(self, network, start, clicks, directory, servers):
        self.home = network.add_host()
        self.run = Run(clicks, directory, self.home.enter)
        flags = ["--workers", 0, "--wait-for", 2, "--bind", self.home.address, "--timeout", "2s"]
        self.coordinator = start(*self.run.words(*flags), under=self.home.enter)
        self.hosts, self.members = [], []
        for role, count in ("server", servers), ("worker", 2):
            for _ in range(count):
                self.hosts.append(network.add_host())
                words = [role, self.run.out, "--timeout", "2m"]
                self.members.append(start(*words, under=self.hosts[-1].enter))
            self.run.wait_for(role, count)
        self.run.wait_for_progress()

    def stop_and_check(self):
        self.run.wait_for_progress()
        self.run.stop()
        for process in self.coordinator, *self.members:
            process.finish(STOPPED)
        self.run.finish_and_check()


@pytest.mark.parametrize("binds_all", [False, True])
def test_four_hosts_give_the_bytes_of_one_thread(network, start, clicks, tmp_path, binds_all):
    home, serving, near, far = (network.add_host() for _ in range(4))
    run = Run(clicks, tmp_path, home.enter)
    address = f"{home.address}:7000"
    bind = ["0.0.0.0:7000", "--advertise", home.address] if binds_all else [address]
    words = run.words(*ENDING, "--workers", 0, "--wait-for", 2, "--bind", *bind, "--json")
    coordinator = start(*words, under=home.enter)
    members = [
        start(role, run.out, under=on.enter) for role, on in [("server", serving), ("worker", near)]
    ]
    run.wait_for("server", 1)
    run.wait_for("worker", 1)
    assert peers_of(home) == {serving.address, near.address}

    key = shutil.copy(run.out / "run.key", tmp_path / "copy.key")
    members.append(start("worker", "--coordinator", address, "--key", key, under=far.enter))
    result = json.loads(coordinator.finish())
    for member in members:
        member.finish()
    assert (result["servers"], result["workers"]) == (1, 2)
    run.check_model(ENDING)


@pytest.mark.parametrize("servers", [0, 1])
def test_a_remote_worker_reaches_a_table_on_the_coordinators_host(
    network, start, clicks, tmp_path, servers
):
    home, away = network.add_host(), network.add_host()
    run = Run(clicks, tmp_path)
    words = run.words(*ENDING, "--servers", servers, "--workers", 0, "--bind", home.address)
    for process in start(*words, under=home.enter), start("worker", run.out, under=away.enter):
        process.finish()
    run.check_model(ENDING)


def test_a_run_without_bind_cannot_be_joined_from_another_host(network, start, clicks, tmp_path):
    home, away = network.add_host(), network.add_host()
    run = Run(clicks, tmp_path, home.enter)
    start(*run.words("--workers", 0, "--wait-for", 1), under=home.enter)
    run.wait_for("coordinator", 1)
    port = run.status()["address"].rsplit(":", 1)[1]
    target = ["--coordinator", f"{home.address}:{port}", "--key", run.out / "run.key"]
    worker = start("worker", *target, "--start-timeout", "0.5s", under=away.enter)
    worker.finish(1)
    assert "found no coordinator" in worker.log()
    assert run.members("worker") == {}


def test_a_worker_that_is_cut_off_is_done_without_and_comes_back(network, start, clicks, tmp_path):
    cluster = Spread(network, start, clicks, tmp_path, servers=1)
    assert peers_of(cluster.hosts[0]) >= {cluster.home.address, cluster.hosts[-1].address}
    network.cut(cluster.hosts[-1])
    wait_for_log(cluster.coordinator, "it was silent for 2 s")
    wait_for_log(cluster.members[-1], "lost the coordinator")
    cluster.run.wait_for("worker", 1)
    cluster.run.wait_for_progress()

    network.connect(cluster.hosts[-1])
    cluster.run.wait_for("worker", 2)
    cluster.stop_and_check()


def test_the_shards_of_a_server_that_is_cut_off_go_to_the_other(network, start, clicks, tmp_path):
    cluster = Spread(network, start, clicks, tmp_path, servers=2)
    assert "the table on 2 servers" in cluster.coordinator.log()
    network.cut(cluster.hosts[0])
    wait_for_log(cluster.coordinator, "the table on 1 server")
    cluster.run.wait_for_progress()

    network.connect(cluster.hosts[0])
    cluster.run.wait_for("server", 2)
    cluster.stop_and_check()
