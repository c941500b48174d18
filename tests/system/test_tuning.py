"""--tune searches for the best settings, and trains them as if they had been given."""

import json
import os
import re
import signal

import pytest
from harness import click_rows, model_bytes, run, train, wait_until, write_csv
from runs import ENDLESS, metadata, snapshot, train_words
from test_faults import Scene
from watching import samples_in, select

from cluster import IMPATIENT, STOPPED, cluster_fixture, freeze, pids, thaw  # noqa: F401

SMALL = ["--hidden", 8, "--epochs", 2]
SLOW = pytest.mark.slow
TUNE = [*SMALL, "--tune", 5]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("tuning") / "rows.csv", click_rows(400))


@pytest.fixture(scope="module")
def tuned(data, tmp_path_factory):
    """A finished search: its directory, its result and its messages."""
    out = tmp_path_factory.mktemp("tuned")
    done = run(*train_words(data, out, *TUNE, "--threads", 1, "--json"))
    return out, json.loads(done.stdout), done.stderr


def trials(out):
    return json.loads((out / "tuning.json").read_text())["trials"]


def test_the_winner_is_the_best_trial_and_its_flags_give_the_same_model(data, tuned, tmp_path):
    out, found, log = tuned
    losses = [trial["results"][-1]["best_logloss"] for trial in trials(out)]
    assert len(set(losses)) == found["trials"] == 5
    assert found["best_trial"] == 1 + losses.index(min(losses))
    assert found["valid_logloss"] == pytest.approx(min(losses), abs=1e-10)
    assert re.findall(r"^round (\d) of 2$", log, re.MULTILINE) == ["1", "2"]
    assert f"has won, with {found['best_flags']}" in log
    train(data, tmp_path, *SMALL, *found["best_flags"].split())
    assert model_bytes(tmp_path) == model_bytes(out)


def test_the_first_trial_is_the_default_and_given_flags_are_never_varied(data, tuned, tmp_path):
    first = trials(tuned[0])[0]["results"][-1]["best_logloss"]
    assert train(data, tmp_path, *SMALL)["valid_logloss"] == pytest.approx(first, abs=1e-10)
    assert all("hidden" not in trial["flags"] for trial in trials(tuned[0]))
    assert {trial["flags"]["model"] for trial in trials(tuned[0])} == {"deepfm", "dcn"}
    assert metadata(tuned[0], "settings")["hidden"] == "8"


def check_same_search(out, expected):
    assert trials(out) == trials(expected)
    assert model_bytes(out) == model_bytes(expected)


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--threads", 3], "trying 5 settings"),
        (["--servers", 2, "--workers", 2], "2 workers took 5 of 5 trials"),
        (["--workers", 2, "--cache", "off"], "running 5 trials on all workers, one at a time"),
    ],
    ids=str,
)
def test_threads_and_workers_change_nothing(data, tuned, tmp_path, flags, says):
    assert says in run(*train_words(data, tmp_path, *TUNE, *flags)).stderr
    check_same_search(tmp_path, tuned[0])
    assert not (tmp_path / "segments").exists(), "so small an input is kept only for the trials"


def test_every_worker_runs_trials(data, tuned, tmp_path):
    log = run(*train_words(data, tmp_path, *TUNE, "--workers", 5)).stderr
    assert "5 workers took 5 of 5 trials" in log
    timed = select(samples_in(tmp_path), "task_seconds", kind="trial")
    assert len({sample["tags"]["member"] for sample in timed}) == 5
    check_same_search(tmp_path, tuned[0])


def test_a_trial_with_more_slices_than_there_are_trials_runs_on_all_workers(data, tmp_path):
    flags = [*SMALL, "--tune", 1, "--batch", 64, "--slice", 16, "--workers", 3]
    log = run(*train_words(data, tmp_path, *flags)).stderr
    assert "running 1 trial on all workers" in log
    assert "took" not in log


@pytest.mark.parametrize("lack", ["memory", "the directory"])
@pytest.mark.parametrize("others", [0, 1])
def test_a_worker_that_cannot_run_a_trial_leaves_it(cluster, data, tuned, lack, others):
    cluster.data, cluster.learning = data, TUNE
    coordinator = cluster.train("--workers", others, "--wait-for", others + 1)
    if lack == "memory":
        cluster.worker("--max-memory", "16M")
        cause = "training needs about .* but this worker has 16"
    else:
        cluster.worker_elsewhere()
        cause = "it does not share"
    coordinator.finish()
    assert re.search(f"worker cannot take a trial: {cause}", coordinator.log())
    assert f"took {5 * others} of 5 trials" in coordinator.log()
    assert ("running 5 trials on all workers" in coordinator.log()) == (others == 0)
    check_same_search(cluster.out, tuned[0])


@pytest.mark.slow
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_trial_of_a_lost_worker_goes_to_one_that_joins(cluster, tmp_path, fault):
    cluster.learning = ["--hidden", 8, "--dim", 4, "--batch", 8, "--max-steps", 4000, "--tune", 3]
    coordinator = cluster.train("--workers", 0, "--wait-for", 2, *IMPATIENT)
    cluster.worker(), cluster.worker()
    os.kill(cluster.freeze_at_work("trial"), fault)
    cluster.worker()
    assert json.loads(coordinator.finish())["leases_reissued"] > 0
    assert "took 3 of 3 trials" in coordinator.log()
    train(cluster.data, tmp_path / "unbroken", *cluster.learning)
    check_same_search(cluster.out, tmp_path / "unbroken")


@pytest.mark.slow
def test_an_idle_worker_takes_a_copy_of_a_trial_that_is_overdue(cluster):
    cluster.train("--workers", 3, "--tune", 2, "--timeout", "500ms", *ENDLESS)
    cluster.wait_for_status(lambda status: str(status).count("works on a trial") == 3, "a backup")


def test_a_stop_ends_the_workers_trials(cluster):
    coordinator = cluster.train("--workers", 2, "--tune", 3, *ENDLESS)
    thaw(cluster.freeze_at_work("trial"))
    run("stop", cluster.out)
    coordinator.finish(STOPPED)
    assert "stopped during a trial of --tune" in coordinator.log()
    assert "did not reach the exit barrier" not in coordinator.log()
    wait_until(lambda: not cluster.processes(), "every process to end")


@pytest.mark.parametrize("start_from", [pytest.param("--min-count", marks=SLOW), "--init-from"])
def test_trials_that_do_not_start_empty_run_side_by_side(data, tuned, tmp_path, start_from):
    flags = ["--tune", 3, "--epochs", 1, start_from, tuned[0] if "init" in start_from else 2]
    train(data, tmp_path / "one", *flags, "--threads", 1)
    train(data, tmp_path / "threads", *flags, "--threads", 3)
    check_same_search(tmp_path / "threads", tmp_path / "one")
    for out, more, says in [
        (tmp_path / "workers", [], "3 workers took 3 of 3 trials"),
        (tmp_path / "slices", ["--cache", "off"], "one at a time"),
    ]:
        assert says in run(*train_words(data, out, *flags, "--workers", 3, *more)).stderr
        check_same_search(out, tmp_path / "one")


def test_a_rerun_does_no_work_and_other_flags_are_refused(data, tuned):
    out, found, _ = tuned
    again = run(*train_words(data, out, *TUNE, "--json"))
    assert "round" not in again.stderr
    assert json.loads(again.stdout)["resumed_from_step"] == found["steps"]
    before = snapshot(out)
    for flags, difference in [
        (["--tune", 6], "--tune was 5 and is now 6"),
        (["--epochs", 3], "--epochs was 2 and is now 3"),
        (["--dim", 16], "--dim was not given and is now 16"),
    ]:
        assert difference in run(*train_words(data, out, *TUNE, *flags), code=2).stderr
    assert snapshot(out) == before


def test_a_search_and_another_run_never_replace_each_other(data, tmp_path):
    train(data, tmp_path, *SMALL)
    plain = model_bytes(tmp_path)
    assert "no record of --tune" in run(*train_words(data, tmp_path, *TUNE), code=2).stderr
    assert train(data, tmp_path, *SMALL, "--tune", 2, "--fresh")["resumed_from_step"] == 0
    train(data, tmp_path, *SMALL, "--fresh")
    assert model_bytes(tmp_path) == plain
    assert not (tmp_path / "tuning.json").exists()


def test_a_file_of_the_users_is_left_alone(data, tmp_path):
    (tmp_path / "tuning.json").write_text('{"mine": 1}')
    assert "not written by Muster" in run(*train_words(data, tmp_path, *TUNE), code=2).stderr
    train(data, tmp_path, *SMALL, "--fresh")
    assert (tmp_path / "tuning.json").read_text() == '{"mine": 1}'


def test_a_search_needs_validation_rows(data, tmp_path):
    words = train_words(data, tmp_path, *TUNE, "--holdout", 0)
    assert "--tune compares settings on validation rows" in run(*words, code=2).stderr


@pytest.mark.parametrize("start_from", [[], ["--min-count", 2]], ids=str)
def test_a_kill_within_the_search_costs_no_finished_trial(data, shim, tmp_path, start_from):
    scene = Scene(shim, tmp_path, data, *SMALL, "--tune", 3, "--threads", 1, *start_from)
    number = scene.number_of("rename", "tuning.json", 1)
    killing = scene.environment(number, signal=int(signal.SIGKILL))
    run(*scene.words, env=killing, code=-signal.SIGKILL)
    finished = sum(len(trial["results"]) for trial in trials(scene.out))
    assert 0 < finished < 3
    untuned = train_words(data, scene.out, *SMALL, *start_from)
    assert "--tune was 3 and is now not given" in run(*untuned, code=2).stderr
    run(*scene.words, env=scene.environment())
    records = scene.calls_made().count(("rename", scene.out / "tuning.json"))
    assert records == 2 + 3 - finished, "one at the start, one for each trial, one for the winner"
    assert model_bytes(scene.out) == scene.model


def test_a_continued_model_keeps_its_shape(data, tuned, tmp_path):
    flags = ["--init-from", tuned[0], "--epochs", 1]
    found = train(data, tmp_path / "tuned", *flags, "--tune", 3)
    assert not re.search("--model|--dim|--hidden", found["best_flags"])
    train(data, tmp_path / "given", *flags, *found["best_flags"].split())
    assert model_bytes(tmp_path / "given") == model_bytes(tmp_path / "tuned")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "activity"),
    [
        (["--tune", 3, "--max-steps", 2000, "--cache", "off"], "a trial of --tune"),
        (["--max-steps", 2], "the last pass"),
    ],
)
def test_a_server_that_is_lost_in_a_trial_or_the_last_pass(cluster, tmp_path, flags, activity):
    cluster.learning = ["--hidden", 8, "--dim", 4, "--batch", 2, "--holdout", 0.6, *flags]
    coordinator = cluster.train("--servers", 1, "--workers", 2)
    (server,) = pids(cluster.wait_for_members(servers=1, workers=2), "server")
    # The servers are given their shards again for the last pass, and for each trial.
    wait_until(lambda: coordinator.log().count("and the table on") >= 2, activity)
    os.kill(server, signal.SIGKILL)
    assert json.loads(coordinator.finish())["rollbacks"] > 0
    assert f"going back to the start of {activity}" in coordinator.log()
    train(cluster.data, tmp_path / "unbroken", *cluster.learning)
    assert model_bytes(cluster.out) == model_bytes(tmp_path / "unbroken")
