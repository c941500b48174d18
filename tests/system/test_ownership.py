"""One run at a time in a directory. Frozen runs are in test_faults.py."""

import json
import os
import signal

from harness import model_bytes, run
from runs import ENDLESS, EVERY_ROW, newest_step, train_words, wait_for_step

LIGHT = ["--model", "lr", "--threads", 1, "--checkpoint-every", "50steps", *EVERY_ROW]


def test_many_runs_can_create_the_same_parents_at_once(clicks, tmp_path, start):
    outs = [tmp_path.joinpath(*"abcdefgh", f"run{i}") for i in range(8)]
    gate, opener = os.pipe()
    waiting = {"under": ["sh", "-c", 'read _; exec "$@"', "sh"], "stdin": gate}
    processes = [start(*train_words(clicks, out, *LIGHT), **waiting) for out in outs]
    os.close(opener)
    os.close(gate)
    for process in processes:
        process.finish()
    assert len({model_bytes(out) for out in outs}) == 1


def test_a_second_run_is_refused_and_the_first_goes_on(clicks, tmp_path, start):
    words = train_words(clicks, tmp_path, *LIGHT, *ENDLESS)
    first = start(*words)
    wait_for_step(first, tmp_path, 1)
    for flags in ([], ["--fresh"]):
        refused = run(*words, *flags, code=1)
        assert f"in use by another run (process {first.pid} " in refused.stderr
    wait_for_step(first, tmp_path, newest_step(tmp_path) + 1)


def test_a_killed_runs_directory_is_usable_at_once(clicks, tmp_path, start):
    first = start(*train_words(clicks, tmp_path, *LIGHT, *ENDLESS))
    wait_for_step(first, tmp_path, 1)
    first.kill()
    first.finish(-signal.SIGKILL)
    saved = newest_step(tmp_path)
    # A wait for the timeout would outlast the test's deadline.
    rerun = run(*train_words(clicks, tmp_path, *LIGHT, "--max-steps", saved + 1, "--timeout", "1h"))
    assert f"from step {saved}" in rerun.stderr


def test_a_free_lock_proves_nothing_about_an_owner_on_another_host(clicks, tmp_path):
    (tmp_path / ".claim-3").mkdir()
    owner = {"host": "elsewhere", "pid": 42, "beat": 9}
    (tmp_path / ".claim-3" / "owner").write_text(json.dumps(owner))
    done = run(*train_words(clicks, tmp_path, *LIGHT, "--timeout", "1s"))
    assert "over from process 42 on elsewhere, which is silent" in done.stderr
    assert [path.name for path in tmp_path.glob(".claim-*")] == [".claim-4"]
