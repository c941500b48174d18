"""train(follow=True)."""

import pytest
from following import land, numbered, undisturbed
from harness import model_bytes

import muster


class EnoughError(Exception):
    pass


def test_a_listener_hears_of_each_file_and_can_end_the_run(tmp_path):
    files, inbox, heard = numbered(2), tmp_path / "in", []
    for name, content in {"001.csv": files["001.csv"], "001.x.csv": b"", "DONE": b""}.items():
        land(inbox, name, content)

    def listen(kind, fields):
        if kind in ("file", "set_aside"):
            heard.append((kind, fields["file"]))
        if kind == "set_aside":
            land(inbox, "002.csv", files["002.csv"])
        elif kind == "file" and fields["files"] == 2:
            raise EnoughError

    options = {"label": "label", "batch": 50, "follow": True, "wait_for_marker": "DONE"}
    with pytest.raises(EnoughError):
        muster.train(inbox, out=tmp_path / "run", on_event=listen, **options)
    assert heard == [("file", "001.csv"), ("set_aside", "001.x.csv"), ("file", "002.csv")]
    assert model_bytes(tmp_path / "run") == undisturbed(tmp_path, files, "--batch", 50)
    assert muster.train(inbox, out=tmp_path / "run", max_steps=8, **options)["files"] == 2
