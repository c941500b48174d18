"""A table of one row skips the job, and still gets the job's bits and messages."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import muster
from muster import _model

AT = np.arange(240)
ROWS = pd.DataFrame(
    {
        "Id": 2**60 + AT % 7,
        "share": np.float32(AT % 6 / 10 + 0.01),  # A category, so each digit counts.
        "price": np.where(AT % 5 == 0, np.nan, AT / 7),
        "seen": AT % 3 == 0,
        "city": [["Oslo", 'a "b", c', None, " NA "][at % 4] for at in AT],
        "when": pd.Timestamp("2030-01-01", tz="Asia/Tokyo") + pd.to_timedelta(AT * 5, "h"),
        "day": [datetime.date(2030, 1, 1 + at % 9) for at in AT],
        "tags": [[f"t{at % 3}", "a|b"][: at % 3] for at in AT],
        "look": list(np.float32(np.random.default_rng(1).normal(size=(240, 2)))),
    }
)
NUMBERS = ["Id", "share", "price"]
FORMS = {
    "pandas": lambda frame: frame,
    "pandas with an index": lambda frame: frame.rename_axis("row"),
    "nullable pandas": lambda frame: frame.convert_dtypes(),
    "pandas on Arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas with categories": lambda frame: frame.astype({"Id": "category", "share": "category"}),
    "polars": pl.from_pandas,
    "pyarrow": pa.table,
}


@pytest.fixture(scope="module", params=[list(ROWS), NUMBERS], ids=["mixed", "numbers"])
def trained(request, tmp_path_factory):
    out, frame = tmp_path_factory.mktemp("one"), ROWS[request.param]
    options = {"categorical": ["id", "share"], "vector": "look" if "look" in frame else None}
    muster.train(frame.assign(y=AT % 2), label="y", out=out, epochs=1, dim=2, **options)
    return out, frame


@pytest.fixture
def jobs(monkeypatch):
    """Has an entry for each job that scores."""
    started, collect = [], _model._collect
    monkeypatch.setattr(_model, "_collect", lambda *given: started.append(1) or collect(*given))
    return started


@pytest.mark.parametrize("form", FORMS)
def test_each_row_alone_scores_as_it_does_in_its_table(trained, jobs, form):
    model, table = muster.Model(trained[0]), FORMS[form](trained[1])
    wanted = model.predict(table)
    found = [model.predict(table[at : at + 1]) for at in range(12)]
    assert np.array_equal(np.concatenate(found), wanted[:12])
    assert found[-1].dtype == np.float32
    assert len(jobs) == 2  # The whole table, and the first row.


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.assign(price="1,234", other="0,5"),
        lambda frame: frame.assign(share=decimal.Decimal("0.11")),
        lambda frame: frame.set_index("Id"),
    ],
    ids=["decimal mark", "decimal type", "index"],
)
def test_what_a_dict_might_read_otherwise_is_left_to_a_job(trained, jobs, change):
    model, row = muster.Model(trained[0]), change(trained[1][1:2])
    assert model.predict(row) == model.predict(row)
    assert len(jobs) == 2


def test_a_bad_row_gets_the_jobs_message(trained):
    model, row = muster.Model(trained[0]), trained[1][:1]
    model.predict(row.assign(price="12"))
    with pytest.raises(muster.InvalidError, match=r"<table 1>, row 1, column 3 \(price\)"):
        model.predict(row.assign(price="dear"))
    assert np.isnan(model.predict(row.assign(price="dear"), skip_bad_rows=True)).all()
