"""`muster status` and `muster stop`, for a run in each of its states."""

import signal
import socket

import pytest
from harness import result, run
from runs import newest_step

from cluster import cluster_fixture, freeze, pids, wait_for_log  # noqa: F401

LAYOUTS = pytest.mark.parametrize(
    ("layout", "roles"),
    [
        (["--threads", 1], ["coordinator"]),
        (["--servers", 2, "--workers", 1], ["coordinator", "server", "server", "worker"]),
    ],
    ids=["one process", "cluster"],
)


def summary(status):
    return status["state"], status["step"], status["members"]


@LAYOUTS
def test_status_follows_a_run_through_a_stop_and_a_kill_to_its_end(cluster, layout, roles):
    cluster.train_endlessly(*layout)
    status = cluster.status()
    assert status["state"] == "running"
    assert [member["role"] for member in status["members"]] == roles
    assert {member["pid"] for member in status["members"]} == set(cluster.processes())
    assert {member["host"] for member in status["members"]} == {socket.gethostname()}
    assert all(member["waiting_for"] for member in status["members"])

    stopped = result("stop", cluster.out)
    cluster.check_stopped()
    assert summary(stopped) == summary(cluster.status())
    assert summary(stopped) == ("stopped", newest_step(cluster.out), [])

    cluster.train_endlessly(*layout).kill()
    cluster.coordinator.finish(-signal.SIGKILL)
    for command in ("status", "stop"):
        assert summary(result(command, cluster.out)) == ("lost", newest_step(cluster.out), [])

    cluster.check_exact(*layout)
    for command in ("status", "stop"):
        assert summary(result(command, cluster.out)) == ("finished", newest_step(cluster.out), [])


def test_status_says_whom_the_first_step_waits_for(cluster):
    coordinator = cluster.train("--servers", 1, "--workers", 1, "--wait-for", 3)
    cluster.wait_for_members(1, 1)
    wait_for_log(coordinator, "waiting for")
    wishes = ["2 more workers (1 of 3 have joined)", "the first step", "the first step"]
    assert [member["waiting_for"] for member in cluster.status()["members"]] == wishes
    plain = run("status", cluster.out).stdout
    assert wishes[0] in plain
    assert str(coordinator.pid) in plain


def test_status_names_the_worker_that_holds_a_step_up(cluster):
    cluster.train_endlessly("--workers", 2, "--timeout", "10m")
    slow = cluster.status()["members"][-1]
    freeze(slow["pid"])
    status = cluster.wait_for_status(
        lambda now: now["members"][0]["waiting_for"].endswith(f"slices from {slow['name']}"),
        "the other worker to finish",
    )
    assert slow["pid"] in pids(status, "worker")


def test_status_names_a_coordinator_that_does_not_answer(cluster):
    coordinator = cluster.train_endlessly("--workers", 1)
    freeze(coordinator.pid)
    assert f"process {coordinator.pid} on" in run("status", cluster.out, code=1).stderr


@pytest.mark.parametrize("command", ["status", "stop"])
def test_a_directory_with_no_run_is_bad_usage(tmp_path, command):
    assert "no run has started" in run(command, tmp_path, code=2).stderr
