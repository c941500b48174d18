"""Processes are killed and frozen, and the run gives the bytes of an unbroken one."""

import os
import random
import re
import signal

import pytest
from harness import checkpoint_steps, run, wait_until
from runs import ENDLESS, newest_step, snapshot, train_words

from cluster import IMPATIENT, cluster_fixture, freeze, pids, thaw, wait_for_log  # noqa: F401

LOCAL = ["--servers", 2, "--workers", 2]
# A member with this flag outwaits any absence of its coordinator.
PATIENT = ["--timeout", "10m"]
EVERY_STEP = ["--checkpoint-every", "1steps"]
MOMENTS = {"validation": "validation slices from", "save": "the servers to save"}


def kill_and_see_replaced(cluster, victim, role):
    os.kill(victim, signal.SIGKILL)
    cluster.wait_for_status(lambda status: victim not in pids(status, role), "the loss")
    cluster.wait_for_members(2, 2)
    if role == "server":
        cluster.wait_for_status(is_served_by_all, "the new server to be given shards")


def is_served_by_all(status):
    return not any("spare" in member["waiting_for"] for member in status["members"])


@pytest.mark.parametrize("role", ["worker", "server"])
def test_members_killed_at_seeded_steps_change_nothing(cluster, role):
    draw = random.Random(role)
    coordinator = cluster.train_endlessly(*LOCAL, "--threads", 2)
    for _ in range(4):
        status = cluster.wait_for_progress(draw.randint(1, 40))
        kill_and_see_replaced(cluster, draw.choice(pids(status, role)), role)
    cluster.stop_and_check_exact()
    assert coordinator.log().count("was killed by signal 9; restarted it") == 4
    assert ("going back to step" in coordinator.log()) == (role == "server")


@pytest.mark.parametrize("victims", ["coordinator", "all"])
def test_reruns_after_kills_at_seeded_steps_change_nothing(cluster, victims):
    draw = random.Random(victims)
    for _ in range(3):
        coordinator = cluster.train_endlessly("--servers", draw.randint(0, 3), "--workers", 2)
        cluster.wait_for_progress(draw.randint(1, 40))
        (os.killpg if victims == "all" else os.kill)(coordinator.pid, signal.SIGKILL)
        coordinator.finish(-signal.SIGKILL)
        wait_until(lambda: not cluster.processes(), "the children to die with their parent")
    cluster.check_exact(*LOCAL)


@pytest.mark.parametrize("role", ["worker", "server", "coordinator"])
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_kill_during_a_validation_or_a_save_changes_nothing(cluster, moment, role):
    cluster.learning = ["--model", "fm", "--dim", 4, "--slice", 64, "--eval-every", 2]
    cluster.train(*LOCAL, *ENDLESS, "--checkpoint-every", "2steps")
    status = cluster.wait_for_step(5)  # The save of step 4 waits for that of step 2.
    server, victim = pids(status, "server")[0], pids(status, role)[0]
    cluster.freeze_during(server, MOMENTS[moment])
    if role == "coordinator":
        cluster.coordinator.kill()
        cluster.coordinator.finish(-signal.SIGKILL)
        cluster.check_exact(*LOCAL)
        return
    kill_and_see_replaced(cluster, victim, role)
    if victim != server:
        thaw(server)
    cluster.stop_and_check_exact()


def test_a_server_lost_before_the_first_checkpoint_means_a_return_to_the_start(cluster):
    cluster.learning = ["--model", "fm", "--dim", 4, "--holdout", 0]
    coordinator = cluster.train(*LOCAL, *ENDLESS, "--checkpoint-every", "1h")
    kill_and_see_replaced(cluster, pids(cluster.wait_for_step(5), "server")[0], "server")
    assert "going back to step 0" in coordinator.log()
    cluster.stop_and_check_exact()


def test_a_frozen_worker_loses_its_slices_and_changes_nothing_when_it_wakes(cluster):
    coordinator = cluster.train_endlessly(*LOCAL, *IMPATIENT)
    victim = pids(cluster.status(), "worker")[0]
    freeze(victim)
    wait_for_log(coordinator, "is silent; restarted it")
    cluster.wait_for_progress()
    thaw(victim)
    assert victim in pids(cluster.wait_for_members(2, 3), "worker")
    cluster.stop_and_check_exact()


def worker_with_fault(cluster, shim, request, **fault):
    """The fault follows its request number `request`. A slice makes three of each server."""
    settings = {
        "directory": "socket:",
        "call": "writev",
        "first": request,
        "last": request,
        **fault,
    }
    faults = {f"FAULT_{name.upper()}": str(value) for name, value in settings.items()}
    environment = {**os.environ, "LD_PRELOAD": str(shim), "FAULT_LOG": os.devnull, **faults}
    return cluster.start("worker", cluster.out, env=environment)


def epoch_losses(log):
    return re.findall(r"^ +\d+ +([\d,]+) +(0\.\d+) ", log, re.MULTILINE)


def test_a_worker_killed_between_any_two_requests_changes_no_byte_and_no_loss(cluster, shim):
    cluster.learning = ["--model", "lr", "--batch", 256, "--slice", 64, "--holdout", 0]
    coordinator = cluster.train_endlessly("--servers", 2, "--workers", 1)
    for request in range(20, 32):  # It has two slices in a step.
        worker_with_fault(cluster, shim, request, signal=int(signal.SIGKILL)).finish(
            -signal.SIGKILL
        )
    cluster.wait_for_progress(80)
    cluster.stop()
    length = ["--max-steps", newest_step(cluster.out), *ENDLESS, "--threads", 1]
    alone = run(*train_words(cluster.data, cluster.directory / "one", *cluster.learning, *length))
    losses = epoch_losses(coordinator.log())
    assert losses == epoch_losses(alone.stderr)[: len(losses)] != []
    assert "going back" not in coordinator.log()
    cluster.check_exact()


def test_a_run_whose_only_worker_dies_between_two_servers_saves_at_one_step(cluster, shim):
    cluster.learning = ["--model", "lr", "--batch", 64, "--slice", 64, "--holdout", 0]
    flags = ["--servers", 2, "--workers", 0, "--wait-for", 1, "--checkpoint-every", "1h"]
    coordinator = cluster.train(*flags, *ENDLESS)
    # Its first pull waits for the handshakes, and so is not counted. This confirms step 5 to one.
    worker_with_fault(cluster, shim, 5 * 6 + 3, signal=int(signal.SIGKILL)).finish(-signal.SIGKILL)
    cluster.stop()
    assert "stopped and saved at step 6;" in coordinator.log()
    cluster.check_exact()


def test_a_worker_that_hangs_but_sends_heartbeats_loses_its_slices(cluster, shim):
    cluster.learning = ["--model", "lr", "--batch", 256, "--slice", 64, "--holdout", 0]
    coordinator = cluster.train_endlessly("--servers", 2, "--workers", 1, *IMPATIENT)
    hanging = worker_with_fault(cluster, shim, 20, hangs=1)
    wait_for_log(coordinator, "has held up a step for 2 s")
    cluster.wait_for_progress(100)
    assert hanging.pid in pids(cluster.status(), "worker")
    assert "lost" not in coordinator.log()
    hanging.kill()
    cluster.stop_and_check_exact()


def test_a_frozen_local_server_is_replaced(cluster):
    coordinator = cluster.train_endlessly(*LOCAL, *IMPATIENT)
    victim = pids(cluster.status(), "server")[0]
    freeze(victim)
    wait_for_log(coordinator, "going back to step")
    assert victim not in pids(cluster.wait_for_members(2, 2), "server")
    cluster.stop_and_check_exact()


def test_a_server_that_froze_in_a_save_wakes_as_a_spare_and_changes_nothing(cluster):
    sleeper = cluster.server()
    coordinator = cluster.train("--servers", 1, "--wait-for", 1, *IMPATIENT, *ENDLESS, *EVERY_STEP)
    cluster.wait_for_members(2, 0)
    cluster.worker()
    cluster.wait_for_step(3)
    cluster.freeze_during(sleeper.pid, MOMENTS["save"])
    wait_for_log(coordinator, "going back to step")
    cluster.wait_for_progress()
    thaw(sleeper.pid)
    assert not is_served_by_all(cluster.wait_for_members(2, 1))
    cluster.stop_and_check_exact()


def test_a_worker_that_joins_while_a_server_is_frozen_is_not_blamed(cluster):
    coordinator = cluster.train_endlessly("--servers", 1, "--workers", 1)
    status = cluster.status()
    cluster.freeze_during(pids(status, "server")[0], "slices from")
    os.kill(pids(status, "worker")[0], signal.SIGKILL)
    wait_for_log(coordinator, "going back to step")
    assert "keeps failing" not in coordinator.log()
    cluster.stop_and_check_exact()


@pytest.mark.parametrize("servers", [0, 1])
def test_a_frozen_coordinator_goes_on_with_members_that_waited_for_it(cluster, servers):
    members = [cluster.worker(*PATIENT), *(cluster.server(*PATIENT) for _ in range(servers))]
    coordinator = cluster.train("--wait-for", 2, *IMPATIENT, *ENDLESS)
    cluster.wait_for_members(servers, 1)
    members.append(cluster.worker(*PATIENT))
    cluster.wait_for_step(25)
    freeze(coordinator.pid)
    for member in members:
        wait_for_log(member, "lost the coordinator")
        freeze(member.pid)
    thaw(coordinator.pid)
    cluster.wait_for_members(0, 0)
    for member in members:
        thaw(member.pid)
    cluster.wait_for_members(servers, 2)
    cluster.stop_and_check_exact()


def test_local_members_give_up_a_frozen_coordinator_and_are_restarted_when_it_wakes(cluster):
    coordinator = cluster.train_endlessly(*LOCAL, *IMPATIENT)
    freeze(coordinator.pid)
    wait_until(lambda: cluster.processes() == [coordinator.pid], "the members to give up")
    thaw(coordinator.pid)
    wait_for_log(coordinator, "going back to step")
    cluster.wait_for_members(2, 2)
    cluster.stop_and_check_exact()


def test_a_coordinator_that_wakes_after_it_was_replaced_changes_nothing(cluster):
    old = cluster.train_endlessly(*LOCAL, *IMPATIENT)
    freeze(old.pid)
    cluster.train_endlessly(*LOCAL, *IMPATIENT)
    assert "which is silent" in cluster.coordinator.log()
    run("stop", cluster.out)
    before = snapshot(cluster.out)
    thaw(old.pid)
    old.finish(1)
    assert "taken over by a newer run" in old.log()
    assert snapshot(cluster.out) == before
    cluster.check_stopped()
    cluster.check_exact()


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_members_that_lose_the_coordinator_fail_and_name_it(cluster, fault):
    members = [cluster.worker(), cluster.server()]
    coordinator = cluster.train("--wait-for", 2, "--timeout", "1s")
    cluster.wait_for_members(1, 1)
    coordinator.send_signal(fault)
    for member in members:
        member.finish(1)
        assert re.search(rf"process {coordinator.pid} on .*none came back within 1 s", member.log())


def test_workers_started_by_hand_rejoin_a_rerun_coordinator(cluster):
    workers = [cluster.worker(), cluster.worker()]
    cluster.train_endlessly("--servers", 1, "--wait-for", 2).kill()
    cluster.coordinator.finish(-signal.SIGKILL)
    cluster.check_exact("--servers", 1, "--wait-for", 2)
    for worker in workers:
        worker.finish()
        assert "lost the coordinator" in worker.log()


def test_restarts_end_at_their_limit_and_a_run_with_no_worker_saves_and_fails(cluster):
    cluster.learning = ["--model", "fm", "--dim", 4, "--holdout", 0]
    flags = ["--servers", 1, "--workers", 1, "--max-restarts", 2, "--checkpoint-every", "1h"]
    coordinator = cluster.train(*flags, *IMPATIENT, *ENDLESS)
    victim = None
    for _ in range(3):
        cluster.wait_for_status(lambda now, v=victim: pids(now, "worker") not in ([], [v]), "one")
        status = cluster.wait_for_progress()
        victim = pids(status, "worker")[0]
        os.kill(victim, signal.SIGKILL)
    coordinator.finish(1)
    assert coordinator.log().count("restarted it") == 2
    assert "is not restarted: --max-restarts is 2" in coordinator.log()
    assert "no worker is left" in coordinator.log()
    assert cluster.processes() == []
    assert newest_step(cluster.out) >= status["step"]
    assert f"goes on from step {newest_step(cluster.out)}" in coordinator.log()
    cluster.check_exact()


def test_a_spare_on_a_new_port_takes_over_from_the_only_server(cluster):
    coordinator = cluster.train_endlessly("--servers", 1, "--workers", 2, "--max-restarts", 0)
    victim = pids(cluster.status(), "server")[0]
    spare = cluster.server()
    assert not is_served_by_all(cluster.wait_for_members(2, 2))
    os.kill(victim, signal.SIGKILL)
    assert pids(cluster.wait_for_status(is_served_by_all, "a takeover"), "server") == [spare.pid]
    assert "going back to step" in coordinator.log()
    cluster.stop_and_check_exact()


def test_the_other_servers_take_over_until_none_is_left(cluster):
    coordinator = cluster.train_endlessly("--servers", 3, "--max-restarts", 0, *IMPATIENT)
    first, second, last = pids(cluster.status(), "server")
    for victim, news in ((first, "on 2 servers"), (second, "on 1 server")):
        os.kill(victim, signal.SIGKILL)
        wait_for_log(coordinator, news)
        cluster.wait_for_progress(30)
    os.kill(last, signal.SIGKILL)
    coordinator.finish(1)
    assert re.search("gave up waiting for 1 more server.*resumes the run", coordinator.log())
    assert cluster.processes() == []
    assert cluster.status()["state"] == "failed"
    assert checkpoint_steps(cluster.out) != []
    cluster.check_exact("--servers", 3)
