"""Two parties that never leave Python."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from parties import Pair

import muster


def test_two_parties_join_frames_train_with_side_tables_and_evaluate(tmp_path, start):
    numbers = range(300)
    bank = pd.DataFrame({"mail": [f"P{n}@x.example" for n in numbers], "user": list(numbers)})
    bank["y"] = bank["user"] % 2
    users = pd.DataFrame({"user": list(numbers), "kind": ["ab"[n % 2] for n in numbers]})
    shop = pd.DataFrame({"id": [f"p{n}@x.example" for n in range(200)], "spent": range(200)})
    key = tmp_path / "own.key"
    muster.keygen(key)
    with Pair(tmp_path, start) as pair, ThreadPoolExecutor(1) as thread:

        def both(call, ours, theirs):
            address, shared = f"127.0.0.1:{pair.port}", {"key": key, "threads": 1}
            other = thread.submit(call, **theirs, connect=address, **shared)
            return call(**ours, listen=address, **shared), other.result()

        joined, runs = ([tmp_path / f"{n}.{kind}" for n in "ab"] for kind in ("joined", "run"))
        matching = {"id": "mail", "normalize": {"mail": "email"}, "keep_unjoined": True}
        reports = both(
            muster.join_tables,
            {"data": bank, "role": "leader", "out": joined[0], **matching},
            {"data": shop, "role": "follower", "out": joined[1], "id": "id"},
        )
        assert [(report["joined"], report["rows"]) for report in reports] == [
            (200, 300),
            (200, 200),
        ]
        # The partner's model has the bank read its tables again, and so does its own model.
        trained, _ = both(
            muster.train,
            {"data": joined[0], "out": runs[0], "label": "y", "user": "user", "users": users},
            {"data": joined[1], "out": runs[1], "model": "fm", "epochs": 2},
        )
        assert trained["valid_auc_alone"] == 1
        sides = ({"run": run, "data": data} for run, data in zip(runs, joined, strict=True))
        figures, _ = both(muster.evaluate, *sides)
        assert (figures["unjoined_rows"], figures["auc_alone"]) == (100, pytest.approx(1, abs=0.01))


def test_an_id_of_several_columns_and_several_rules_are_lists(tmp_path, start):
    bank = pd.DataFrame({"mail": ["Ann@x.example"] * 2, "month": [1, 2]})
    hashed = hashlib.sha256(b"ann@x.example").hexdigest()
    with Pair(tmp_path, start) as pair:
        pair.write([], [["id", "month"], [hashed, "2"], [hashed, "3"]])
        shop = pair.start("follower", "--id", "month")
        report = muster.join_tables(
            bank,
            id=["mail", "month"],
            normalize={"mail": ["email", "sha256"]},
            role="leader",
            out=pair.out("leader"),
            key=pair.key,
            listen=f"127.0.0.1:{pair.port}",
        )
        shop.finish()
    assert (report["joined"], report["ids"]) == (1, 2)
