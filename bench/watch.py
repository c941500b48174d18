"""What watching costs: recording a metric, the report's importance, and sinks that are broken."""

import contextlib
import http.server
import json
import shutil
import signal
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator

from common import BUILD, MUSTER, ONE_EPOCH, RUN, WORK, click_log, show, timed, train

ROWS = 100_000
ROUNDS = 5
TURNS, TURN_S = 100, 0.05
WARM_STEPS = 100


class Refusal(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(503)

    do_PUT = do_POST

    def log_message(self, format: str, *args: object) -> None:
        pass


def show_recording() -> None:
    runs = [json.loads(timed(BUILD / "bench" / "recording").output) for _ in range(5)]
    cost = {kind: statistics.median(run[kind] for run in runs) for kind in runs[0]}
    for kind, what in (("counter", "a counter"), ("shared", "a counter that two threads share")):
        show(what, f"{cost[kind]:.1f} ns", "under 20", cost[kind] < 20)
    show("a timer", f"{cost['timer']:.1f} ns")


def show_importance() -> None:
    for model in ("lr", "deepfm"):
        seconds = train(click_log(1_000_000), "--model", model).seconds
        samples = map(json.loads, (RUN / "metrics.jsonl").read_text().splitlines())
        (spent,) = (each["sum"] for each in samples if each["name"] == "importance_seconds")
        share = spent / seconds
        show(f"importance for the report, {model}", f"{share:.1%} of the run", "3%", share <= 0.03)


def broken_sinks(stack: contextlib.ExitStack) -> dict[str, list[str]]:
    """URLs on ports that stay bound, so that they are nobody else's."""

    def bound(kind: socket.SocketKind) -> socket.socket:
        holder = stack.enter_context(socket.socket(type=kind))
        holder.bind(("127.0.0.1", 0))
        return holder

    def urls(udp: socket.socket, tcp: socket.socket) -> list[str]:
        return [
            f"statsd://127.0.0.1:{udp.getsockname()[1]}",
            f"elasticsearch+http://127.0.0.1:{tcp.getsockname()[1]}/runs",
        ]

    deaf, refusing = bound(socket.SOCK_DGRAM), bound(socket.SOCK_DGRAM)
    refusing.connect(refusing.getsockname())
    closed, silent = bound(socket.SOCK_STREAM), bound(socket.SOCK_STREAM)
    silent.listen()
    server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Refusal))
    threading.Thread(target=server.serve_forever).start()
    stack.callback(server.shutdown)
    (WORK / "file").touch()
    return {
        "dead": urls(refusing, closed),
        "frozen": urls(deaf, silent),
        "refusing": [*urls(refusing, server.socket), f"tensorboard://{WORK}/file/board"],
    }


class Trainee:
    """A run that goes on only during its turns."""

    def __init__(self, name: str, urls: list[str]) -> None:
        self.out = WORK / f"{name}.run"
        shutil.rmtree(self.out, ignore_errors=True)
        flags = ["--model", "fm", "--holdout", 0, "--epochs", 10_000, "--checkpoint-every", "1h"]
        words = [MUSTER, "train", click_log(ROWS), "--label", "label", "--out", self.out, *flags]
        self.process = subprocess.Popen(
            [*map(str, words), *(f"--metrics={url}" for url in urls)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        if self.process.poll() is not None:
            raise RuntimeError(f"the run in {self.out} ended")
        self.process.send_signal(signal.SIGCONT)
        yield
        self.process.send_signal(signal.SIGSTOP)

    def step(self) -> int:
        with self.turn():
            asked = subprocess.run([MUSTER, "status", self.out, "--json"], capture_output=True)
        return int(json.loads(asked.stdout or "{}").get("step", 0))

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def speed_kept(urls: list[str]) -> float:
    """A run with these sinks and one with none take short turns, so that both meet the same drift
    of the machine. Timers go on in between, so sinks work twice as often for each step."""
    with contextlib.ExitStack() as stack:
        runs = []
        for name, own in (("unwatched", []), ("watched", urls)):
            runs.append(stack.enter_context(contextlib.closing(Trainee(name, own))))
            while runs[-1].step() < WARM_STEPS:
                pass
        before, seconds = [run.step() for run in runs], [0.0, 0.0]
        for turn in range(2 * TURNS):
            start = time.perf_counter()
            with runs[turn % 2].turn():
                time.sleep(TURN_S)
            seconds[turn % 2] += time.perf_counter() - start
        alone, beside = ((runs[i].step() - before[i]) / seconds[i] for i in range(2))
    return beside / alone


def show_training() -> None:
    with contextlib.ExitStack() as stack:
        models = set()
        for name, urls in {"control": [], **broken_sinks(stack)}.items():
            rounds = sorted(speed_kept(urls) for _ in range(ROUNDS))
            kept = statistics.median(rounds)
            figure = f"{kept:.1%} ({rounds[0]:.1%} to {rounds[-1]:.1%})"
            if name == "control":
                show("training's speed against itself, which shows the noise", figure)
            else:
                show(f"training's speed with every sink {name}", figure, "98%", kept >= 0.98)
            train(click_log(ROWS), *ONE_EPOCH, *(f"--metrics={url}" for url in urls))
            models.add((RUN / "model.safetensors").read_bytes())
    show("different models beside those sinks", str(len(models)), "1", len(models) == 1)


if __name__ == "__main__":
    show_recording()
    show_importance()
    show_training()
