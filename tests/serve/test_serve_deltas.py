"""A server of a followed run takes each update as a delta."""

import shutil
import threading
from pathlib import Path

import pytest
from following import land, stop, wait_for, wait_for_files
from harness import ROOT, predict, write_csv
from serving import install
from wide_ids import (
    IDS,
    described,
    event_rows,
    event_words,
    items_table,
    land_users,
    rows_of,
    words_for,
)

USERS = [0, 1, 2, IDS - 1, IDS]
ROWS = [{"user": f"u{user}"} for user in USERS]


def bytes_read(server):
    return int(Path(f"/proc/{server.process.pid}/io").read_text().split()[1])


def resident_bytes(server):
    return int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) * 4096


class Followed:
    """A run that has learned its first file, and a server of it."""

    def __init__(self, start, serve, place):
        self.inbox, self.out, self.files = place / "in", place / "run", 1
        land_users(self.inbox, 1, range(IDS))
        self.trainer = start(*words_for(self.inbox, self.out))
        wait_for_files(self.trainer, self.out, 1)
        self.server = serve(self.out)

    def learn(self, users):
        """Gives the ID of the model that has learned them, once it is served."""
        self.files += 1
        land_users(self.inbox, self.files, users)
        wait_for_files(self.trainer, self.out, self.files)
        name = described(self.out)[1]
        wait_for(self.trainer, lambda: self.server.score(ROWS)["model"] == name, "the update")
        return name


@pytest.fixture
def followed(start, serve, tmp_path):
    return Followed(start, serve, tmp_path)


def test_each_reply_is_of_one_model_and_only_the_delta_is_read(followed, tmp_path):
    server, rows = followed.server, write_csv(tmp_path / "rows.csv", rows_of(USERS))
    expected = {server.first_id: predict(followed.out, rows)}
    replies, is_over = [], threading.Event()

    def ask():
        connection = server.connect()
        while not is_over.is_set():
            replies.append(server.score(ROWS, connection=connection))
        connection.close()

    before = bytes_read(server)
    name = followed.learn([0, IDS])
    expected[name] = predict(followed.out, rows)
    assert bytes_read(server) - before < IDS * 1000 / 10
    client = threading.Thread(target=ask)
    client.start()
    try:
        for users in ([1, 2], range(IDS - 10), [IDS - 1], [2]):  # The second needs a new base.
            name = followed.learn(users)
            expected[name] = predict(followed.out, rows)
        stop(followed.trainer)
    finally:
        assert client.is_alive(), "a request failed"
        is_over.set()
        client.join()
    assert described(followed.out) == (6, name, 0)
    assert len({tuple(scores) for scores in expected.values()}) == 6
    assert len({reply["model"] for reply in replies}) > 2
    assert all(reply["probability"] == expected[reply["model"]] for reply in replies)
    assert "warning" not in server.process.log()


def test_new_events_and_items_are_served_from_deltas(start, serve, tmp_path):
    inbox, out = tmp_path / "in", tmp_path / "run"
    land(inbox, "1.csv", event_rows(range(IDS), 1))
    trainer = start(*event_words(inbox, out, items_table(tmp_path, 4)))
    wait_for_files(trainer, out, 1)
    server = serve(out)
    asked = [["user", "item"], *([f"u{user}", f"i{user % 8}"] for user in [*range(8), IDS])]
    rows = [dict(zip(asked[0], row, strict=True)) for row in asked[1:]]
    before = bytes_read(server)
    for number in (2, 3, 4):
        items_table(tmp_path, 4 if number < 3 else 8)
        land(inbox, f"{number}.csv", event_rows([*range(number, 6), IDS], number))
        wait_for_files(trainer, out, number)
        name = described(out)[1]
        wait_for(trainer, lambda: server.score(rows)["model"] == name, "the update")  # noqa: B023
        expected = predict(out, write_csv(tmp_path / "rows.csv", asked))
        assert server.score(rows)["probability"] == expected
    assert described(out)[2] == 3
    assert bytes_read(server) - before < IDS * 1000 / 10


@pytest.mark.slow
def test_memory_and_disk_stay_flat(followed):
    memory, disk = [], []
    for number in range(60):
        followed.learn(range(number * 50, number * 50 + (20 if number < 25 else 400)))
        memory.append(resident_bytes(followed.server))
        sizes = [path.stat().st_size for path in followed.out.glob("model.layers/*")]
        disk.append(sum(sizes))
        assert 1 <= len(sizes) <= 17
    assert max(disk) < 1.51 * min(disk)
    assert max(memory[45:]) < max(memory[:45]) + 2**21


@pytest.mark.slow
def test_a_file_is_read_again_only_if_that_may_help(followed, serve, everything, tmp_path):
    followed.learn([0, IDS])
    halved, copied = (serve(install(everything, tmp_path / name)) for name in ("halved", "copied"))
    install(ROOT / "tests/compat/format-1/guest.run", tmp_path / "halved")
    halved.wait_for_log("one party's half")
    before = bytes_read(halved)
    install(followed.out, tmp_path / "copied")
    copied.wait_for_log("holds only the latest changes")
    shutil.copytree(followed.out / "model.layers", tmp_path / "copied/model.layers")
    copied.wait_for_log("it has no output")  # The second reading's cause.
    assert bytes_read(halved) == before
