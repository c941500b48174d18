"""The server moves to each new model in RUN, keeps the old one if it must, and drains."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, model_bytes, result, run, wait_until
from serving import (
    KINDS,
    SMALL,
    fit,
    fit_plain,
    install,
    make_rows,
    post_head,
    predicted,
    read_reply,
)

ROWS = make_rows(200, seed=2)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return fit_plain(tmp_path_factory.mktemp("models") / "other", "--model", "fm")


def id_of(model):
    return result("inspect", model)["checksum"]


def wait_for_model(server, wanted):
    wait_until(lambda: server.score([])["model"] == wanted, "the new model")


def test_swaps_fail_no_request_and_no_reply_mixes_two_models(serve, plain, other, tmp_path):
    expected = {id_of(each): predicted(each, ROWS)["probability"] for each in (plain, other)}
    ids = list(expected)
    server, done = serve(install(plain, tmp_path / "run")), threading.Event()

    def client():
        connection, seen = server.connect(), set()
        while not done.wait(0.002):
            reply = server.score(ROWS, connection=connection)
            assert reply["probability"] == expected[reply["model"]]
            seen.add(reply["model"])
        return seen

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(client) for _ in range(3)]
        try:
            for turn in range(1, 7):
                install((plain, other)[turn % 2], tmp_path / "run")
                wait_for_model(server, ids[turn % 2])
        finally:
            done.set()
        assert set().union(*(each.result() for each in clients)) == set(ids)
    wait_until(lambda: server.metrics()["muster_model_reloads_total"] == 6, "the count")
    assert [name for name in server.metrics() if "model_info" in name] == [
        f'muster_model_info{{name="run",model="{ids[0]}"}}'
    ]


def test_a_damaged_or_half_copied_file_leaves_the_old_model(serve, plain, other, tmp_path):
    server = serve(install(plain, tmp_path / "run"))
    before, whole = server.score(ROWS), model_bytes(other)
    target = tmp_path / "run/model.safetensors"
    half = model_bytes(ROOT / "tests/compat/format-1/guest.run")
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for content, cause in [
        (b"", "cut short"),
        (flipped, "checksum"),
        (half, "one party's half"),
        (whole[:-100], "checksum"),
    ]:
        times = server.process.log().count(cause)
        target.write_bytes(content)
        server.wait_for_log(cause, times + 1)
        assert server.score(ROWS) == before
    assert f"warning: still serving model {before['model']}" in server.process.log()
    with open(target, "ab") as file:
        file.write(whole[-100:])
    wait_for_model(server, id_of(other))
    assert server.metrics()["muster_model_refusals_total"] >= 4


def test_it_follows_training_and_a_link_that_is_moved(serve, plain, tmp_path):
    link = tmp_path / "live"
    link.symlink_to(fit_plain(tmp_path / "run", "--model", "lr"))
    server = serve(link)
    fit_plain(tmp_path / "run", "--model", "lr", "--fresh", "--seed", 2)
    assert id_of(link) != server.first_id
    wait_for_model(server, id_of(link))
    link.unlink()
    link.symlink_to(plain)
    wait_for_model(server, id_of(plain))


def test_a_model_that_would_break_the_clients_is_not_taken(serve, plain, tmp_path):
    server = serve(install(plain, tmp_path / "run"))
    label = ("--label", "label", "--ignore", "bought,spent", "--model", "lr")
    changes = [
        ('needs column "new"', label, lambda row: row | {"new": row["city"]}),
        ("from category to number", label, lambda row: row | {"city": row["price"]}),
        ("another length", label, lambda row: row | {"taste": row["taste"][:2]}),
        ("another --missing", (*label, "--missing", "-999"), lambda row: row),
        ("another --list-separator", (*label, "--list-separator", ";"), lambda row: row),
        ('no output "probability"', ("--target", *label[1:]), lambda row: row),
    ]
    for index, (cause, flags, change) in enumerate(changes):
        rows = [change(row) for row in make_rows(400)]
        install(fit(tmp_path / f"new{index}", *flags, *KINDS, rows=rows), tmp_path / "run")
        server.wait_for_log(cause)
        assert server.score(ROWS)["model"] == server.first_id
    fewer = fit_plain(tmp_path / "fewer", *SMALL, "--ignore", "city")
    for model in (fewer, plain):  # Going back needs the column again, as the clients know.
        install(model, tmp_path / "run")
        wait_for_model(server, id_of(model))


def test_it_does_not_start_without_a_whole_model(tmp_path):
    assert "holds no model.safetensors" in run("serve", tmp_path, code=2).stderr
    half = ROOT / "tests/compat/format-1/guest.run"
    assert "one party's half" in run("serve", half, code=2).stderr


def is_refused(server):
    try:
        server.socket().close()
    except ConnectionError:
        return True
    return False


def test_sigterm_lets_a_request_that_has_begun_finish(serve, plain):
    server = serve(plain, "--json")
    body = json.dumps({"rows": ROWS}).encode()
    head = post_head("/v1/score", len(body))[:-2] + b"Expect: 100-continue\r\n\r\n"
    with server.socket(), server.socket(head) as begun:
        assert begun.recv(100).startswith(b"HTTP/1.1 100")
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: is_refused(server), "the listener to close")
        server.process.send_signal(signal.SIGTERM)
        begun.sendall(body)
        reply = read_reply(begun)
        assert reply.headers["Connection"] == "close"
        assert json.loads(reply.body)["probability"] == predicted(plain, ROWS)["probability"]
        summary = json.loads(server.process.finish(0))
    assert summary == {"model": server.first_id, "requests": 1, "reloads": 0}
    assert "cut off" not in server.process.log()
