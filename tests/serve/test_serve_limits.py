"""The server's limits, whom it answers, and what it reports."""

import contextlib
import http.client
import json
import re
import ssl
import subprocess
import sys
from functools import partial

import pytest
from harness import run, wait_until
from namespaces import Host
from serving import Server, make_rows, post_head, read_reply

from cluster import freeze, thaw

(ROW,) = make_rows(1)
BODY = json.dumps({"rows": [ROW]}).encode()
MAX_BODY = 16 << 20
TOKEN = "correct-horse-battery-staple"


def test_a_body_has_a_limit(serve, plain):
    server = serve(plain)
    assert server.json("/v1/score", BODY.ljust(MAX_BODY)) == server.score([ROW])
    with server.socket(post_head("/v1/score", MAX_BODY + 1)) as unsent:
        assert read_reply(unsent).status == 413
    assert "limit of 16" in server.refusal("/v1/score", BODY.ljust(MAX_BODY + 1), 413)
    assert "limit of 16" in server.refusal("/v1/score", iter([BODY, b" " * MAX_BODY]), 413)
    assert server.json("/v1/score", iter([BODY[:9], BODY[9:]])) == server.score([ROW])
    assert server.refusal("/v1/score", BODY, 415, headers={"Content-Encoding": "gzip"})


def test_rows_and_nesting_have_limits(serve, plain):
    server = serve(plain)
    request = {"context": ROW, "candidates": [{}] * 10_000, "top": 1}
    assert server.json("/v1/rank", request)["ranking"][0]["index"] == 0
    assert "limit is 10,000" in server.refusal("/v1/rank", {"candidates": [{}] * 10_001})
    assert "limit is 10,000" in server.refusal("/v1/score", {"rows": [{}] * 10_001})
    request["context"] = ROW | {"tags": ["a"] * 7000}
    assert "allows at most" in server.refusal("/v1/rank", request)
    assert server.json("/v1/score", b'{"rows":[],"x":' + b"[" * 31 + b"]" * 31 + b"}")
    for depth in (32, 1_000_000):
        assert "limit of 32" in server.refusal("/v1/score", b'{"x":' + b"[" * depth)


@pytest.mark.slow
def test_large_bodies_cannot_take_all_memory_or_keep_small_ones_out(serve, plain):
    server = serve(plain)
    with contextlib.ExitStack() as stack:
        unfinished = post_head("/v1/score", MAX_BODY) + b" " * (MAX_BODY - 1)
        for _ in range(15):
            stack.enter_context(server.socket(unfinished))

        def is_full_with_one_more():
            """A request may overtake a body that is still arriving, which is then refused."""
            stack.enter_context(server.socket(unfinished))
            return server.ask("/v1/score", BODY.ljust(MAX_BODY)).status == 503

        wait_until(is_full_with_one_more, "a 503")
        assert server.score([ROW])
    wait_until(lambda: server.ask("/v1/score", BODY.ljust(MAX_BODY)).status == 200, "room")


@pytest.mark.slow
def test_unread_replies_cannot_take_all_memory_or_keep_small_requests_out(serve, plain):
    """The Open Inference Protocol repeats a request's id, which makes the reply as large."""
    server = serve(plain)
    path = "/v2/models/plain/infer"
    tensor = {"datatype": "BYTES", "shape": [1]}
    names = [each["name"] for each in server.json("/v2/models/plain")["inputs"]]
    inputs = [tensor | {"name": name, "data": [str(ROW[name])]} for name in names]
    size = (256 << 20) // 17 + (127 << 10)  # Seventeen such replies leave almost no room.
    body = json.dumps({"id": "x" * size, "inputs": inputs}).encode()
    with_long_reply = json.dumps({"context": ROW, "candidates": [{}] * 10_000}).encode()
    with contextlib.ExitStack() as stack:
        for _ in range(17):
            unread = stack.enter_context(contextlib.closing(server.connect()))
            unread.request("POST", path, body)
            assert stack.enter_context(unread.getresponse()).status == 200
        assert "yet to be read" in server.refusal("/v1/rank", with_long_reply, 503)
        assert server.score([ROW])
    wait_until(lambda: server.ask("/v1/rank", with_long_reply).status == 200, "room")


def test_slow_clients_block_no_one(serve, plain):
    server = serve(plain)
    whole = post_head("/v1/score", len(BODY)) + BODY
    with contextlib.ExitStack() as stack:
        sent = range(0, len(whole), 9)
        slow = [stack.enter_context(server.socket(whole[:size])) for size in sent]
        unread = json.dumps({"context": ROW, "candidates": [{}] * 10_000}).encode()
        stack.enter_context(server.socket(post_head("/v1/rank", len(unread)) + unread))
        expected = server.score([ROW])
        for size, connection in zip(sent, slow, strict=True):
            connection.sendall(whole[size:])
            assert json.loads(read_reply(connection).body) == expected


def test_requests_that_arrive_together_on_a_pool_of_connections_are_answered(start, plain):
    """128 is the number of events that libmicrohttpd takes from epoll at once."""
    server = Server(start("serve", plain, "--http", "127.0.0.1:0", "--threads", 1))
    with contextlib.ExitStack() as stack:
        pool = [stack.enter_context(contextlib.closing(server.connect())) for _ in range(128)]
        (expected,) = {server.ask("/v1/score", BODY, connection=each).body for each in pool}
        freeze(server.process.pid)
        try:
            for connection in pool:
                connection.request("POST", "/v1/score", BODY)
        finally:
            thaw(server.process.pid)
        for connection in pool:
            connection.sock.settimeout(20)  # Less than the server's limit on silence.
            assert connection.getresponse().read() == expected


def fill_connections(serve, model, stack):
    """A server with few descriptors, and as many open connections as it takes."""
    server = serve(model, under=["prlimit", "--nofile=128"])
    limit = int(re.search(r"only (\d+) connections", server.process.log())[1])
    held = [stack.enter_context(contextlib.closing(server.connect())) for _ in range(limit)]
    for connection in held:
        server.score([], connection=connection)
    return server, held


def test_a_connection_past_the_limit_gets_503(serve, plain):
    with contextlib.ExitStack() as stack:
        server, held = fill_connections(serve, plain, stack)
        reply = server.ask("/v1/score", BODY)
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert f"limit of {len(held)} connections" in json.loads(reply.body)["error"]
        held[0].close()
        wait_until(lambda: server.ask("/v1/score", BODY).status == 200, "room")


@pytest.mark.slow
def test_at_the_limit_a_stalled_connection_gives_way(serve, plain):
    with contextlib.ExitStack() as stack:
        server, held = fill_connections(serve, plain, stack)
        held[0].sock.sendall(b"POST /v1/sc")
        wait_until(lambda: server.ask("/v1/score", BODY).status == 200, "room")
        assert held[0].sock.recv(1) == b""
        assert server.score([], connection=held[-1])


def test_other_routes_methods_and_host_names_are_refused(serve, plain):
    server = serve(plain)
    for path in ["/", "/v1/score/", "/v2/models/", "/v2/models/plain/x", "/%ff"]:
        assert server.refusal(path, None, 404)
    assert server.ask("/v1/score").headers["Allow"] == "POST"
    assert server.refusal("/metrics", b"x", 405)
    assert server.ask("/v2/health/live", method="HEAD").status == 200
    for path in ["/metrics", "/v2/health/live"]:
        assert "host name" in server.refusal(path, None, 403, headers={"Host": "site.example"})
    assert server.refusal("/v1/score", BODY, 403, headers={"Host": "site.example"})
    assert server.score([], headers={"Host": "localhost:1"})


def test_a_token_is_needed_for_all_but_health_and_is_never_shown(serve, plain, tmp_path):
    (tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    server = serve(plain, "--token-file", tmp_path / "token")
    assert server.score([ROW], headers={"Authorization": f"bearer {TOKEN}"})
    for wrong in [
        "",
        "Bearer ",
        TOKEN,
        f"Basic {TOKEN}",
        f"Bearer {TOKEN}s",
        f"Bearer {TOKEN[:-1]}",
    ]:
        reply = server.ask("/v1/score", BODY, {"Authorization": wrong})
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert TOKEN[:-1].encode() not in reply.body
    for path in ["/metrics", "/openapi.json", "/v2", "/v2/models/plain", "/other"]:
        assert server.refusal(path, None, 401)
    assert server.json("/v2/health/ready") == {"ready": True}
    server.process.terminate()
    assert TOKEN[:-1] not in server.process.finish() + server.process.log()


def test_wrong_flags_are_refused_at_the_start(plain, tmp_path):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "lines").write_text(f"{TOKEN}\n{TOKEN}\n")
    for flags, cause in [
        (["--token-file", tmp_path / "absent"], "--token-file"),
        (["--token-file", tmp_path / "empty"], "one line"),
        (["--token-file", "/dev/null"], "is a pipe"),
        (["--token-file", tmp_path / "lines"], "one line"),
        (["--cert", tmp_path / "lines"], "both --cert and --cert-key"),
        (["--cert", tmp_path / "lines", "--cert-key", tmp_path / "lines"], "PEM"),
        (["--name", "a/b"], "--name takes"),
    ]:
        message = run("serve", plain, "--http", "127.0.0.1:0", *flags, code=2).stderr
        assert cause in message
        assert TOKEN not in message


ASK_BY_NAME = """
import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1", 8080)
connection.request("GET", "/v2", headers={"Host": "ranker.svc", "Authorization": sys.argv[1]})
print(connection.getresponse().status)
"""


def test_beyond_loopback_it_needs_a_token_and_takes_any_name(start, plain, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    with Host() as host:
        inside = host.named("node7", "127.0.0.1 localhost", tmp_path / "hosts")
        for address in ["0.0.0.0:8080", "[::]:8080"]:
            refused = start("serve", plain, "--http", address, under=inside)
            refused.finish(2)
            assert "needs --token-file" in refused.log()
        flags = ["--http", "0.0.0.0:8080", "--token-file", tmp_path / "token"]
        server = Server(start("serve", plain, *flags, under=inside))
        assert "unencrypted" in server.process.log()
        for header, status in [(f"Bearer {TOKEN}", 200), ("Bearer other", 401)]:
            assert int(host.run(sys.executable, "-c", ASK_BY_NAME, header)) == status


def test_https(serve, plain, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=muster"
    words += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*words.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    connect = partial(http.client.HTTPSConnection, context=ssl.create_default_context(cafile=cert))
    server = serve(plain, "--cert", cert, "--cert-key", key, connect=connect)
    assert server.url.startswith("https://")
    with server.socket(b"\x16\x03"), server.socket(post_head("/v1/score", 0)):
        assert server.score([ROW] * 500) == serve(plain).score([ROW] * 500)


def test_metrics_count_requests_rows_and_time(serve, plain):
    server = serve(plain)
    server.score([ROW] * 3)
    server.metrics()  # Totals outlast a scrape.
    server.score([ROW])
    server.json("/v1/rank", {"context": ROW, "candidates": [{}] * 5})
    server.refusal("/v1/score", b"{")
    server.refusal("/anything", None, 404)
    found = server.metrics()
    assert found['muster_requests_total{route="/v1/score",code="200"}'] == 2
    assert found['muster_requests_total{route="/v1/score",code="400"}'] == 1
    assert found['muster_requests_total{route="other",code="404"}'] == 1
    assert found['muster_request_seconds_count{route="/v1/score"}'] == 2
    assert found['muster_request_seconds{route="/v1/rank",quantile="0.99"}'] > 0
    assert found["muster_rows_scored_total"] == 9
    assert found["muster_model_reloads_total"] == 0
    assert found["muster_memory_bytes"] > 0
    assert server.ask("/metrics").headers["Content-Type"].startswith("text/plain; version=0.0.4")
