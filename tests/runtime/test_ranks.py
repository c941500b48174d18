"""Joining, settings, barriers, the finish and the stop."""

import json
import os
import signal
import subprocess

import pytest
from harness import DEADLINE_S, Started, run, wait_until
from programs import is_alive, program_fixture, said  # noqa: F401
from watching import fetch, page_url, samples_in, select

from cluster import freeze


def test_ranks_meet_and_share_settings(program):
    done = program.write("""
        if run.rank == 0:
            run.publish("plan", {"rate": 0.5, "name": "søn"})
            say(caught(run.publish, "plan", 2))
        else:
            say(caught(run.publish, "other", 2))
        say([run.rank, run.size, run.setting("plan")])
        for step in range(50):
            mark(f"{step}-{run.rank}")
            run.barrier("step")
            assert all((HERE / f"{step}-{rank}").exists() for rank in range(run.size))
    """).run(3)
    for rank in range(3):
        assert done.said[rank][1] == [rank, 3, {"rate": 0.5, "name": "søn"}]
    assert "has been published already" in done.said[0][0]
    assert "only the chief" in done.said[1][0]
    assert done.stderr == ""
    assert program.state() == "finished"


def test_a_timeout_names_who_is_missing_and_the_barrier_still_works(program):
    program.write(
        """
        if os.environ["MUSTER_RANK"] == "3":
            wait("go")
        with muster.join() as run:
            if run.rank == 0:
                wait("look")
                say(caught(run.barrier, "loaded", timeout=0.1))
                mark("looked")
            elif run.rank == 1:
                while caught(run.barrier, "other", timeout=1000):
                    pass
            wait("go")
            if run.rank != 1:
                run.barrier("other")
            run.barrier("loaded")
        """,
        joins=False,
    )
    launcher = program.start(4)
    program.wait_for_wishes('the barrier "other"', 1)
    program.wait_for_wishes("it is computing", 2)
    program.mark("look")
    program.wait("looked")
    program.mark("go")
    (message,) = said(launcher.finish())[0]
    assert message.startswith('TimedOutError: gave up on the barrier "loaded" after')
    assert message.endswith(
        'missing: rank 1 (waits for the barrier "other"), rank 2 (is computing), '
        "rank 3 (has not joined)"
    )


def test_quick_barriers_of_different_names_do_not_meet(program):
    done = program.write("""
        for _ in range(20):
            run.barrier("same")
        say(caught(run.barrier, f"own-{run.rank}", timeout=0.2))
        for _ in range(20):
            run.barrier("same")
    """).run(2)
    assert all(done.said[rank][0].startswith("TimedOutError") for rank in range(2))


def test_a_first_push_does_not_wait_for_another_threads_barrier(program):
    launcher = program.write("""
        table = run.table("t", dim=1)
        if run.rank == 0:
            (meeting := threading.Thread(target=run.barrier, args=["pushed"])).start()
            wait("go")
            table.push([1], [[1]])
            mark("pushed")
            meeting.join()
        else:
            wait("pushed")
            run.barrier("pushed")
    """).start(2)
    program.wait_for_wishes("the barrier", 1)
    program.mark("go")
    launcher.finish()


def test_a_second_process_with_a_rank_does_not_displace_the_first(program):
    launcher = program.write("mark(str(run.rank))\nwait('go')\nrun.barrier('end')").start(2)
    program.wait("1")
    twin = {"OUT": str(program.out), "RANK": "1", "SIZE": "2", "START_TIMEOUT": "1s"}
    variables = {**os.environ, **{f"MUSTER_{name}": value for name, value in twin.items()}}
    refused = subprocess.run(
        program.words, env=variables, capture_output=True, text=True, timeout=DEADLINE_S
    )
    assert "TimedOutError: rank-1 found no coordinator" in refused.stderr
    program.mark("go")
    launcher.finish()
    # The second process may give up in the middle of an attempt to join.
    assert all("dropped a connection" in line for line in launcher.log().splitlines())


def test_nobody_waits_for_a_rank_that_has_finished(program):
    done = program.write("""
        if run.rank == 0:
            say(caught(run.barrier, "never"))
        elif run.rank == 2:
            say(caught(run.setting, "never"))
    """).run(3)
    assert "rank 1 (has finished)" in done.said[0][0]
    assert done.said[2] == ['InvalidError: the chief has not published the setting "never"']


def test_the_finish_holds_everyone_until_the_chief_is_done(program):
    launcher = program.write(
        """
        with muster.join() as run:
            if run.rank == 0:
                wait("go")
                mark("exported")
        say((HERE / "exported").exists())
        """,
        joins=False,
    ).start(3)
    program.wait_for_wishes("the others to finish", 2)
    program.mark("go")
    assert said(launcher.finish()) == {0: [True], 1: [True], 2: [True]}


@pytest.mark.parametrize("failing", [0, 2])
def test_a_failure_reaches_those_that_have_finished_and_those_that_wait(program, failing):
    done = program.write(
        f"""
        run = muster.join()
        mark(str(run.rank))
        if run.rank == {failing}:
            wait("0"), wait("1"), wait("2")
            say(caught(run.finish, "no disk"))
        else:
            waits = [lambda: run.farm.map([b""]), run.finish, lambda: run.setting("x")]
            say(caught(waits[run.rank]))
        """,
        joins=False,
    ).run(3, code=1)
    reason = f"rank-{failing} failed: no disk"
    assert done.said == {rank: [f"FailedError: {reason}"] for rank in range(3)}
    assert done.stderr.endswith(f"muster: {reason}\n")
    assert program.state() == "failed"


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("1 / 0", "rank-1 failed: ZeroDivisionError: division by zero"),
        ("os._exit(3)", "rank-1 exited with status 3"),
        ("die(signal.SIGSEGV)", "rank-1 was killed by signal 11"),
        ("os._exit(0)", "rank-1 was lost: its connection closed"),
    ],
)
def test_a_rank_that_goes_wrong_does_not_count_as_finished(program, ending, reason):
    done = program.write(f"""
        run.barrier("start")
        if run.rank == 1:
            {ending}
    """).run(2, code=1)
    assert done.stderr.endswith(f"muster: {reason}\n")
    assert "restarting" not in done.stderr


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_is_not_a_stop_when_another_thread_is_in_a_call(program, failing):
    launcher = program.write(f"""
        if run.rank == {failing}:
            threading.Thread(target=caught, args=[run.barrier, "never"]).start()
            wait("go")
            1 / 0
        run.barrier("other")
    """).start(2)
    program.wait_for_wishes("the barrier", 2)
    program.mark("go")
    launcher.finish(1)
    reason = f"rank-{failing} failed: ZeroDivisionError: division by zero"
    assert launcher.log().endswith(f"muster: {reason}\n")


def test_a_failure_after_the_finish_still_shows_in_the_exit_code(program):
    done = program.write("run.finish()\nsys.exit(3 * run.rank)").run(2, code=1)
    assert done.stderr == "muster: rank-1 exited with status 3, after the run had finished\n"


def test_leaving_without_a_finish_fails_the_run(program):
    done = program.write("run = muster.join()", joins=False).run(1, code=1)
    assert "without finishing the run" in done.stderr


def test_a_stop_from_another_thread_ends_every_wait(program):
    done = program.write(
        """
        run = muster.join()
        run.barrier("all are here")
        if run.rank == 2:
            threading.Timer(0.1, run.stop).start()
        say(caught(run.barrier, str(run.rank)))
        say(caught(run.check))
        say(caught(run.finish))
        """,
        joins=False,
    ).run(3, code=143)
    assert done.said == {rank: ["StoppedError: the run was stopped"] * 3 for rank in range(3)}
    assert program.state() == "stopped"


WAITS = {
    "join": "muster.join()",
    "barrier": "run.barrier('never')",
    "setting": "run.setting('never')",
    "take": "next(run.farm.batches())",
    "save": "run.save(1)",
    "finish": "run.finish()",
    "pull": "table.pull([1])",
}


@pytest.mark.parametrize("name", [*WAITS, "collect"])
def test_ctrl_c_ends_any_wait(program, name):
    """Only the one that waits gets the signal, and the other rank does nothing to help."""
    waiter = 0 if name == "collect" else 1
    launcher = program.write(
        f"""
        is_waiter = os.environ["MUSTER_RANK"] == "{waiter}"
        if {name != "join"}:
            run = muster.join()
            table = run.table("t", dim=1)
        if not is_waiter:
            mark("other")
            wait("go")
            os._exit(0)
        wait("other")
        def interrupt():
            time.sleep(0.2)
            die(signal.SIGINT)
        try:
            {"mark('opened'); wait('frozen')" if name == "pull" else ""}
            threading.Thread(target=interrupt).start()
            {WAITS.get(name, "run.farm.collect(run.farm.submit())")}
        except KeyboardInterrupt:
            mark("interrupted")
        """,
        joins=False,
    ).start(2, "--timeout", "1000s")
    other = program.wait("other")
    if name == "pull":
        program.wait("opened")
        freeze(other)
        program.mark("frozen")
    program.wait("interrupted")
    launcher.terminate()
    launcher.finish(None)


def test_ctrl_c_ends_the_chiefs_wait_for_the_servers_to_load(program, start):
    program.write('muster.join(HERE / "run", servers=2, timeout="1000s")', joins=False)
    with Started(program.words, program.directory / "chief") as chief:
        try:
            frozen = start("server", program.out)
            wait_until(lambda: len(program.members()) == 2, "the first server")
            freeze(frozen.pid)
            start("server", program.out)
            wait_until(lambda: len(program.members()) == 3, "the second server")
            chief.send_signal(signal.SIGINT)
            wait_until(chief.log, "the chief to give up on the first server")
            frozen.kill()
            chief.finish(-signal.SIGINT)
        finally:
            chief.kill()


def test_status_and_stop_work_and_a_second_run_is_refused(program):
    launcher = program.write("run.metrics.step(7)\nrun.barrier(str(run.rank))").start(
        2, "--servers", 1
    )
    program.wait_for_wishes("the barrier", 2)
    members = program.members()
    assert [(each["role"], each["name"]) for each in members] == [
        ("coordinator", "coordinator"),
        ("server", "server-1"),
        ("worker", "rank-1"),
    ]
    assert "in use by another run" in program.run(2, code=1).stderr
    assert "this run is of a program" in run("worker", program.out, code=1).stderr
    assert json.loads(run("stop", program.out, "--json").stdout)["state"] == "stopped"
    launcher.finish(143)
    assert not any(is_alive(each["pid"]) for each in members)


def test_ctrl_c_at_the_launcher_leaves_nothing_and_the_rerun_works(program):
    launcher = program.write("""
        if not (HERE / "again").exists():
            run.barrier(str(run.rank))
    """).start(2, "--servers", 1)
    program.wait_for_wishes("the barrier", 2)
    members = program.members()
    launcher.send_signal(signal.SIGINT)
    launcher.finish(130)
    assert not any(is_alive(each["pid"]) for each in members)
    assert program.state() == "stopped"
    program.mark("again")
    program.run(2, "--servers", 1)
    program.run(2, "--servers", 1)  # The finished run's run.json misleads nobody.


def test_a_program_behind_a_shell_stops_when_the_launcher_is_killed(program):
    program.write("mark(str(run.rank))\nrun.barrier(str(run.rank))")
    program.words = ["sh", "-c", '"$@" 2>/dev/null; true', "sh", *program.words]
    launcher = program.start(2)
    ranks = [program.wait("0"), program.wait("1")]
    launcher.kill()
    wait_until(lambda: not any(map(is_alive, ranks)), "the ranks to go")


def test_a_rank_that_computes_for_longer_than_the_timeout_is_not_lost(program):
    done = program.write("""
        import ctypes
        ctypes.PyDLL(None).sleep(2 * run.rank)  # With the GIL held.
        run.barrier("done")
    """).run(2, "--timeout", "1500ms")
    assert done.stderr == ""


def test_a_slow_listener_does_not_hold_up_the_chief(program):
    program.write(
        """
        import logging

        class Slow(logging.Handler):
            def emit(self, record):
                if "has joined" in record.getMessage():
                    wait("collected")
                    say("heard")

        logging.basicConfig(level=logging.INFO, handlers=[Slow()])
        with muster.join(HERE / "run") as run:
            if run.rank == 0:
                say(run.farm.map([b"job"])[0].decode())
                mark("collected")
            else:
                run.farm.serve(lambda model, job: job)
        """,
        joins=False,
    )
    workers = program.add_workers()
    done = subprocess.run(program.words, capture_output=True, text=True, timeout=DEADLINE_S)
    assert said(done.stdout) == {"": ["job", "heard"]}
    workers.finish()


def test_alone_a_program_needs_only_a_directory(program):
    program.write(
        """
        say(caught(muster.join))
        say(caught(muster.join, "run", colour="red"))
        say(caught(muster.join, "run", timeout="soon"))
        with muster.join("run", timeout="5s", metrics={"tensorboard://boards"}) as run:
            run.barrier("alone")
            say([run.rank, run.size, caught(run.barrier, ""), caught(run.barrier, "x" * 201)])
        say(caught(run.barrier, "late"))
        """,
        joins=False,
    )
    done = subprocess.run(
        program.words, cwd=program.directory, capture_output=True, text=True, timeout=DEADLINE_S
    )
    no_directory, unknown, bad_value, facts, late = said(done.stdout)[""]
    assert "needs a directory" in no_directory
    assert "join has no option colour" in unknown
    assert "timeout= takes a time" in bad_value
    assert facts[:2] == [0, 1]
    assert all("must be 1 to 200 bytes" in message for message in facts[2:])
    assert "has finished the run" in late
    assert (program.directory / "boards").exists()


def test_sinks_write_points_whatever_the_programs_locale(program):
    source = program.directory / "commas.txt"
    source.write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    )
    subprocess.run(["localedef", "-c", "-i", source, source.with_suffix("")], capture_output=True)
    if not (program.directory / "commas" / "LC_NUMERIC").exists():
        pytest.skip("localedef cannot make a locale here")
    launcher = program.write(
        """
        import locale
        os.environ["LOCPATH"] = str(HERE)
        locale.setlocale(locale.LC_NUMERIC, "commas")
        with muster.join() as run:
            run.metrics.set("share", 0.25)
            run.save(1)
            wait("go")
        say(locale.str(0.25))
        """,
        joins=False,
    ).start(1, "--http", "127.0.0.1:0", "--metrics-every", "50ms")
    url = f"{page_url(launcher)}metrics"
    wait_until(lambda: "share" in str(fetch(url)), "the gauge")
    assert "} 0.25" in str(fetch(url))
    program.mark("go")
    assert said(launcher.finish()) == {0: ["0,25"]}
    assert select(samples_in(program.out), "checkpoint_seconds")


def test_metrics_are_merged_at_the_finish_and_reach_the_sinks(program):
    program.write(
        """
        with muster.join() as run:
            run.metrics.step(5)
            run.metrics.add("rows", 10 ** run.rank, part="train")
            run.metrics.event("odd", {"value": np.float32("nan"), "rank": run.rank})
            for _ in range(50):
                run.metrics.time("wait", 1 + run.rank)
            wait("go")
            run.metrics.add("rows", 1000, part="train")
        say(run.metrics.merged())
        """,
        joins=False,
    )
    boards = program.directory / "boards"
    flags = ["--http", "127.0.0.1:0", "--metrics-every", "50ms"]
    launcher = program.start(3, *flags, "--metrics", f"tensorboard://{boards}")
    url = page_url(launcher)

    wait_until(lambda: str(fetch(f"{url}metrics")).count('part="train"') == 3, "three counters")
    program.mark("go")
    merged = said(launcher.finish())
    assert merged[0] == merged[1] == merged[2]
    by_name = {sample["name"]: sample for sample in merged[0][0]}
    assert sorted(by_name) == ["rows", "wait"]
    assert (by_name["rows"]["value"], by_name["rows"]["tags"]) == (3111, {"part": "train"})
    assert by_name["wait"]["count"] == 150
    assert by_name["wait"]["p50"] == pytest.approx(2, rel=0.07)
    samples = samples_in(program.out)
    last = select(samples, "rows", member="rank-2")[-1]
    assert (last["value"], last["step"]) == (1100, 5)
    assert {"value": None, "rank": 1} in [each["fields"] for each in select(samples, "odd")]
    assert any(b"rows" in path.read_bytes() for path in boards.rglob("*tfevents*"))
