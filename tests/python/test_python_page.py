"""The examples in docs/python.md run as they are written, one after another."""

import re

import harness
import pytest
from shop import ITEMS, shop_rows

PAGE = (harness.ROOT / "docs/python.md").read_text()
NAMES = {"click": "clicked", "buy": "bought", "when": "time"}
UNUSED = ("share", "n", "noise", "look")


@pytest.mark.slow
def test_the_examples_run(tmp_path, monkeypatch):
    header, *rows = shop_rows(2000)
    kept = [at for at, name in enumerate(header) if name not in UNUSED]
    header = [NAMES.get(name, name) for name in header]
    harness.write_csv(
        tmp_path / "clicks.csv", [[row[at] for at in kept] for row in [header, *rows]]
    )
    harness.write_csv(tmp_path / "items.csv", ITEMS)
    monkeypatch.chdir(tmp_path)

    made = {}
    for example in re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL):
        exec(example, made)
    assert made["figures"]["auc"] > 0.75
    assert next(iter(made["figures"]["importance"])) == "price"
    assert made["everyone"]["user"].nunique() == 40
    assert made["scores"].shape == (400, 3)
    assert (tmp_path / "model.onnx").exists()
