"""What watching costs: recording a metric, and training beside sinks that are broken."""

import contextlib
import http.server
import json
import socket
import statistics
import threading

from common import BUILD, ONE_EPOCH, RUN, WORK, click_log, show, timed, train

ROUNDS = 11
FLAGS = ("--model", "fm", *ONE_EPOCH)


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


def show_training() -> None:
    data = click_log(1_000_000)
    with contextlib.ExitStack() as stack:
        cases = {"none": [], "control": [], **broken_sinks(stack)}
        seconds: dict[str, list[float]] = {name: [] for name in cases}
        models = set()
        for _ in range(ROUNDS):
            for name, urls in cases.items():
                done = train(data, *FLAGS, *(f"--metrics={url}" for url in urls))
                seconds[name].append(done.result()["train_seconds"])
                models.add(hash((RUN / "model.safetensors").read_bytes()))
    alone = seconds.pop("none")
    for name, beside in seconds.items():
        kept = statistics.median(one / other for one, other in zip(alone, beside, strict=True))
        if name == "control":
            show("training's speed against itself, which shows the noise", f"{kept:.1%}")
        else:
            show(f"training's speed with every sink {name}", f"{kept:.1%}", "98%", kept >= 0.98)
    show("different models among those runs", str(len(models)), "1", len(models) == 1)


if __name__ == "__main__":
    show_recording()
    show_training()
