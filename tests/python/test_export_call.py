"""muster.export() writes what the command does."""

import pandas as pd
import pytest
from harness import click_rows, run, write_csv

import muster


def test_tables_export_as_their_files_do(tmp_path):
    data = write_csv(tmp_path / "clicks.csv", click_rows(200))
    table = [["item", "genre"], *([f"i{i}", f"g{i % 4}"] for i in range(120))]
    items, model = write_csv(tmp_path / "items.csv", table), tmp_path / "run"
    muster.train(data, label="label", item="item", items=items, out=model, epochs=1, holdout=0)
    run("export", model, data, "--items", items, "--onnx", tmp_path / "command.onnx")

    figures = muster.export(
        model, pd.read_csv(data), items=pd.read_csv(items), onnx=tmp_path / "python.onnx"
    )
    assert figures["found_share"] == 1
    assert (tmp_path / "python.onnx").read_bytes() == (tmp_path / "command.onnx").read_bytes()
    with pytest.raises(muster.InvalidError, match="say what to write"):
        muster.export(model, data)
