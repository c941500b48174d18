"""Each job gives exactly one result, made with its own model, whatever happens to the workers."""

import os
import shutil
import signal

import pytest
from harness import run, wait_until
from programs import is_alive, program_fixture, said  # noqa: F401

from cluster import freeze, thaw


def farm(program, chief, work):
    """`work` is the body of work(model, data)."""
    indented = [
        "\n".join("        " + line.strip("\n")[8:] for line in part.splitlines() if line.strip())
        for part in (chief, work)
    ]
    return program.write(
        f"with muster.join() as run:\n    if run.rank == 0:\n{indented[0]}\n"
        f"    def work(model, data):\n{indented[1]}\n"
        "    if run.rank != 0:\n        run.farm.serve(work)\n",
        joins=False,
    )


def test_jobs_keep_their_model_and_a_model_is_fetched_once(program):
    done = program.write("""
        if run.rank == 0:
            ids = [run.farm.submit(b"first")]
            for version in range(1, 6):
                assert run.farm.publish(np.full(300_000, version)) == version
                ids += [run.farm.submit(b"%d" % n) for n in range(2000)]
            results = sorted(run.farm.collect() for _ in ids)
            assert [each.id for each in results] == ids
            assert results[0][1:] == (0, b"first:[]")
            expected = [(v, b"%d:[%d]" % (n, v)) for v in range(1, 6) for n in range(2000)]
            assert [each[1:] for each in results[1:]] == expected
            say([caught(run.farm.collect), caught(run.farm.collect, 5)])
        else:
            fetched, largest = [], 0
            for batch in run.farm.batches():
                fetched += [batch.version] * batch.is_new_model
                largest = max(largest, len(batch.jobs))
                last = str(np.frombuffer(batch.model, int)[-1:]).encode()
                for job in reversed(batch.jobs):
                    job.answer(job.data + b":" + last)
            say([fetched, largest])
    """).run(2)
    fetched, largest = done.said[1][0]
    assert fetched == [1, 2, 3, 4, 5]
    assert largest > 1
    assert "no job left" in done.said[0][0][0]
    assert "collected already" in done.said[0][0][1]


def test_a_worker_must_answer_each_job_once(program):
    done = program.write("""
        if run.rank == 0:
            ids = [run.farm.submit(name=f"part {n}") for n in range(5)]
            mark("submitted")
            say([caught(run.farm.collect, id) for id in ids])
            say(caught(next, run.farm.batches()))
        else:
            wait("submitted")
            jobs = next(run.farm.batches(most=5)).jobs
            say([job.name for job in jobs])
            jobs[0].answer()
            say([caught(jobs[0].answer), caught(next, run.farm.batches()), caught(run.farm.submit)])
            jobs[1].fail("too hard")
            for job in jobs[2:]:
                job.answer()
    """).run(2)
    assert done.said[0][0] == [None, 'FailedError: job "part 1" failed: too hard', None, None, None]
    assert "takes none" in done.said[0][1]
    assert done.said[1][0] == [f"part {n}" for n in range(5)]
    for message, words in zip(
        done.said[1][1],
        ["has been answered", "job 2 needs an answer", "only the chief"],
        strict=True,
    ):
        assert words in message


def test_an_exception_fails_only_its_job(program):
    done = farm(
        program,
        """
        try:
            run.farm.map([b"1", b"x", b"3", b"y"])
        except muster.FailedError as failed:
            say([failed.job, str(failed)])
        say(caught(run.farm.collect))
        say(run.farm.map([b"4"])[0].decode())
        """,
        """
        if data == b"y":
            raise muster.IoError("no such model")
        return b"%d" % int(data)
        """,
    ).run(2)
    failure, rest, later = done.said[0]
    assert failure[0] == 2
    assert failure[1].startswith("job 2 failed: ValueError: invalid literal")
    assert "no job left" in rest
    assert later == "4"
    assert "restarting" not in done.stderr


@pytest.mark.parametrize("death", ["die()", "die(signal.SIGSEGV)", "os._exit(7)", "sys.exit(7)"])
def test_a_job_that_kills_its_workers_fails_by_name_and_alone(program, death):
    done = farm(
        program,
        """
        ids = [run.farm.submit(b"%d" % n, name=f"job {n}", tries=2) for n in range(400)]
        say([message for id in ids if (message := caught(run.farm.collect, id))])
        """,
        f"""
        if data == b"200":
            say("dying")
            {death}
        return data
        """,
    ).run(3)
    ((message,),) = done.said[0]
    assert message.startswith(
        'FailedError: job "job 200" failed: it has cost a worker in each of 2'
    )
    assert done.stdout.count("dying") == 2


def test_a_workers_replacement_catches_up_on_barriers_and_checkpoints(program):
    done = program.write("""
        run.barrier("start")
        run.save(1)
        if run.rank == 0:
            say(run.farm.map([b"job"])[0].decode())
        else:
            run.farm.serve(lambda model, job: die() if mark("died") else job)
    """).run(2)
    assert done.said == {0: ["job"]}
    assert done.stderr.count("restarting") == 1


def test_a_stalled_job_goes_to_another_worker_and_the_first_result_counts(program):
    done = farm(
        program,
        """
        say(run.farm.map([b"slow"])[0].decode())
        mark("go")
        wait("answered")
        say(run.farm.map([b"next"] * 20)[-1].decode())
        say(caught(run.farm.collect))
        """,
        """
        if data == b"slow" and mark("stalled"):
            wait("go")
            threading.Timer(0.1, mark, ["answered"]).start()
            return b"late"
        return data
        """,
    ).run(3, "--timeout", "2s")
    assert done.said[0][:2] == ["slow", "next"]
    assert "no job left" in done.said[0][2]


def test_the_end_does_not_wait_for_a_frozen_worker(program):
    farm(
        program,
        """
        say(run.farm.map([b"x"])[0].decode())
        """,
        """
        if mark("frozen"):
            die(signal.SIGSTOP)
        return data
        """,
    )
    assert program.run(3, "--timeout", "2s").said[0] == ["x"]
    assert not is_alive(program.wait("frozen"))


def test_a_worker_that_overruns_a_jobs_timeout_is_replaced(program):
    done = farm(
        program,
        """
        stuck = run.farm.submit(b"stuck", name="endless", tries=1, timeout=0.2)
        say(caught(run.farm.collect, stuck))
        say(run.farm.map([b"fine"])[0].decode())
        """,
        """
        if data == b"stuck":
            wait("never")
        return data
        """,
    ).run(2)
    assert 'job "endless" failed' in done.said[0][0]
    assert "rank-1 took over the job's timeout of 0.2 s" in done.said[0][0]
    assert done.said[0][1] == "fine"


def test_a_worker_that_had_passed_a_barrier_is_replaced_alone(program):
    done = program.write("""
        run.barrier("start")
        if run.rank == 0:
            say(run.farm.map([b"x"])[0].decode())
            run.save(1)
        else:
            run.farm.serve(lambda model, data: die() if mark("died") else data)
    """).run(2)
    assert done.said[0] == ["x"]
    assert "restarting it" in done.stderr
    assert "every process" not in done.stderr


def test_gpu_jobs_go_only_to_gpu_workers_and_added_workers_end_with_the_run(program):
    farm(
        program,
        """
        say(sorted(set(each.decode() for each in run.farm.map([b""] * 20))))
        waiting = run.farm.submit(gpu=True)
        say(caught(run.farm.collect, waiting, timeout=0.2))
        mark("wanted")
        say(sorted(set(each.decode() for each in run.farm.map([b""] * 200, gpu=True))))
        """,
        """
        return f"{run.rank} {run.has_gpu} {os.environ['CUDA_VISIBLE_DEVICES']}".encode()
        """,
    )
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "4"}
    early = program.add_workers(env=environment)
    launcher = program.start(1)
    program.wait("wanted")
    late = program.add_workers("--gpu", env=environment)
    on_cpu, timeout, on_gpu = said(launcher.finish())[0]
    assert (on_cpu, on_gpu) == (["-1 False "], ["-1 True 4"])
    assert timeout.startswith("TimedOutError: no result came within 0.2 s")
    early.finish()
    late.finish()


def test_jobs_with_no_worker_time_out_and_say_how_to_add_one(program):
    done = program.write("run.farm.map([b''], gpu=True)").run(1, "--start-timeout", "2s", code=1)
    assert "no GPU worker for 2 s (--start-timeout); `muster worker RUN --gpu" in done.stderr


def test_an_added_worker_needs_no_directory_and_rejoins_after_being_frozen(program):
    farm(
        program,
        """
        run.farm.map([b""])
        wait("go")
        say(run.farm.map([b""])[0].decode())
        """,
        """
        mark("worker")
        return b"%d" % os.getpid()
        """,
    )
    launcher = program.start(1, "--timeout", "2s")
    wait_until(program.members, "the chief")
    address = run("status", program.out).stdout.split("address")[1].split()[0]
    key = shutil.copy(program.out / "run.key", program.directory / "copy.key")
    workers = program.starter(
        "worker", "--coordinator", address, "--key", key, "--", *program.words
    )
    first = program.wait("worker")
    program.wait_for_wishes("jobs", 1)
    freeze(first)
    wait_until(lambda: len(program.members()) == 1, "the worker to be given up")
    thaw(first)
    program.mark("go")
    assert said(launcher.finish())[0] != [str(first)]
    workers.finish()


def test_added_workers_give_up_on_a_chief_that_is_gone(program):
    farm(program, "        mark('chief'); wait('never')", "        return data")
    launcher, workers = program.start(1), program.add_workers("--timeout", "500ms")
    program.wait_for_wishes("jobs", 1)
    launcher.send_signal(signal.SIGKILL)
    workers.finish(1)
    assert "lost the chief" in workers.log()
