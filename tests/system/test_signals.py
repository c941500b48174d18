"""A stop signal saves at a step's end and exits with 128 + its number."""

import re
import signal
import subprocess

import pytest
from harness import model_bytes, train, wait_until
from runs import ENDLESS, EVERY_ROW, newest_step, train_words

STOPS = pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1], ids=lambda number: number.name
)


@STOPS
@pytest.mark.parametrize("times", [1, 2])
def test_a_signal_saves_and_the_rerun_is_exact(clicks, tmp_path, start, number, times):
    out = tmp_path / "stopped"
    process = start(*train_words(clicks, out, *EVERY_ROW, *ENDLESS, "--checkpoint-every", "1h"))
    wait_until(lambda: "train logloss" in process.log(), "the first epoch")
    for _ in range(times):
        process.send_signal(number)
    assert process.finish(128 + number) == ""
    saved = int(re.search(r"stopped and saved at step (\d+)", process.log())[1])
    assert newest_step(out) == saved > 0
    assert not (out / "model.safetensors").exists()

    flags = [*EVERY_ROW, "--max-steps", saved + 20]
    assert train(clicks, out, *flags)["resumed_from_step"] == saved
    train(clicks, tmp_path / "unbroken", *flags)
    assert model_bytes(out) == model_bytes(tmp_path / "unbroken")


@STOPS
def test_a_signal_ends_a_wait_for_standard_input(tmp_path, start, number):
    out = tmp_path / "run"
    process = start(*train_words("-", out), stdin=subprocess.PIPE)
    with process.stdin as pipe:
        # More than a pipe holds, so the write returns only once muster is reading.
        pipe.write(b"label,kind\n" + b"1,a\n0,b\n" * 200_000)
        pipe.flush()
        process.send_signal(number)
        process.finish(128 + number)
    assert list(out.glob("*")) == []
