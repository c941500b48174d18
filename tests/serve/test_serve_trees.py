"""Trees give one score by every road."""

import pytest
from harness import click_rows, predict, train, write_csv
from serving import Server

import muster


def test_serve_and_python_score_and_rank_as_predict_does(start, tmp_path):
    header, *cells = click_rows(800)
    data, out = write_csv(tmp_path / "rows.csv", [header, *cells]), tmp_path / "run"
    train(data, out, "--model", "trees", "--trees", 10)
    rows = [dict(zip(header, row, strict=True)) for row in cells[:20]]
    wanted = predict(out, data)[:20]
    server = Server(start("serve", out, "--http", "127.0.0.1:0"))
    assert server.score(rows)["probability"] == pytest.approx(wanted, abs=1e-6)
    assert [muster.Model(out).score(row) for row in rows] == pytest.approx(wanted, abs=1e-6)

    candidates = [{"price": row["price"], "item": row["item"]} for row in rows]
    each = server.score([rows[0] | candidate for candidate in candidates])["probability"]
    ranking = server.json("/v1/rank", {"context": rows[0], "candidates": candidates})["ranking"]
    assert [found["score"] for found in ranking] == sorted(each, reverse=True)
    assert len(set(each)) > 3
