"""Every way to recommend from Python gives the lists of `muster recommend`."""

import decimal
import io
import pickle

import harness
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import muster

DRAW = np.random.default_rng(1)
USERS = DRAW.integers(0, 120, 1200)
# Each user keeps to one of four groups of ten items.
LOG = pd.DataFrame(
    {"at": np.arange(1200), "userId": USERS, "item": USERS % 4 * 10 + DRAW.integers(0, 10, 1200)}
)
QUICK = {"time": "at", "epochs": 3, "dim": 8, "threads": 1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("towers")
    muster.train(LOG, user="userId", item="item", out=out, **QUICK)
    return out


@pytest.fixture(scope="module")
def fitted():
    return muster.Recommender(**QUICK).fit(LOG)


def printed(run, *words):
    text = io.StringIO(harness.run("recommend", run, *words).stdout)
    return pd.read_csv(text, dtype={"user": str, "item": str, "score": np.float32})


def assert_same(columns, wanted):
    found = pd.DataFrame(columns)
    pd.testing.assert_frame_equal(found.astype(wanted.dtypes), wanted, check_exact=True)


def test_every_user_gets_the_commands_list(run, tmp_path):
    wanted = printed(run, "--top", 35)
    assert wanted.groupby("user").size().nunique() > 1  # Seen items make some lists short.
    assert_same(muster.recommend(run, top=35), wanted)
    assert pl.DataFrame(muster.recommend(run, top=35)).shape == wanted.shape
    assert muster.recommend(run, top=35, out=tmp_path / "a.csv")["users"] == 120
    assert (tmp_path / "a.csv").read_text() == harness.run("recommend", run, "--top", 35).stdout


@pytest.mark.parametrize("ids", [[7, 999, 3, 7], list(range(140, 90, -1))], ids=["few", "many"])
def test_users_may_be_ids_a_table_or_a_file(run, tmp_path, ids):
    table = pd.DataFrame({"userId": ids})
    table.to_csv(file := tmp_path / "users.csv", index=False)
    wanted = printed(run, file, "--top", 3, "--include-seen")
    assert wanted["score"].isna().any()
    series = table["userId"], pl.Series(ids), pa.array(ids), pa.chunked_array([ids])
    for users in (
        ids,
        np.array(ids),
        map(str, ids),
        *series,
        table,
        pa.table(table),
        file,
        str(file),
    ):
        assert_same(muster.recommend(run, users, top=3, include_seen=True), wanted)
    assert_same(muster.recommend(run, ids, top=3.0, include_seen=True), wanted)
    assert muster.recommend(run, ids)["user"].dtype == np.int64
    assert_same(muster.recommend(run, ids[0], top=3, include_seen=True), wanted[:3])
    assert len(pd.DataFrame(muster.recommend(run, []))) == 0


def test_a_history_and_an_item_are_queries_too(run, tmp_path):
    model = muster.Model(run)
    assert_same(model.recommend(like=12, top=10**12), printed(run, "--like", 12, "--top", 40))
    assert_same(model.recommend(like=12, on_event=print), printed(run, "--like", 12))
    file = harness.write_csv(tmp_path / "h.csv", [["userId", "history"], [5, "21|22"]])
    wanted = printed(run, file)
    assert_same(model.recommend(5, history=[21, 22]), wanted)
    assert_same(model.recommend(pd.DataFrame({"userId": [5], "history": [[21, 22]]})), wanted)
    assert list(model.recommend(history=np.array([21, 22]))) == ["rank", "item", "score"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"users": "users.csv"}, r"give Path\('users.csv'\)"),
        ({"users": [1, 2], "history": [3]}, "for one user or none"),
        ({"history": "21|22"}, "is a list of items"),
        ({"users": 1, "like": 2}, "like= finds the items"),
        ({"users": [[1, 2]]}, "flat list"),
        ({"like": "nothing"}, "nothing"),
        ({"users": 1, "top": 0}, "top= takes a whole number from 1"),
        ({"users": 1, "k": 5}, "did you mean top="),
    ],
)
def test_a_mistake_is_named(run, arguments, words):
    with pytest.raises(muster.InvalidError, match=words):
        muster.Model(run).recommend(**arguments)


def test_a_ranking_model_does_not_recommend(tmp_path):
    muster.train(LOG, target="item", out=tmp_path, epochs=1, dim=2)
    for users in (None, 1, range(99)):
        with pytest.raises(muster.InvalidError, match="two-tower") as raised:
            muster.recommend(tmp_path, users)
        assert "--" not in str(raised.value)


def test_a_recommender_is_that_model_and_keeps_the_types_of_ids(run, fitted):
    assert muster.inspect(fitted)["checksum"] == muster.inspect(run)["checksum"]
    found = pickle.loads(pickle.dumps(fitted)).recommend(top=2, include_seen=True)
    assert_same(found, printed(run, "--top", 2, "--include-seen"))
    assert (found["user"] % 4 == found["item"] // 10).mean() > 0.9
    assert (fitted.similar(12, 3)["item"] // 10 == 1).all()
    pairs = found.rename(columns={"user": "userId"})[["userId", "item"]]
    assert fitted.predict(pairs) == pytest.approx(found["score"], abs=1e-4)
    later = LOG.assign(item=LOG["item"] ^ 1, at=9999)
    assert fitted.score(later) == muster.evaluate(run, later)["ndcg"] > 0.1


def test_decimal_ids_come_back_as_decimals():
    """Oracle, Snowflake and BigQuery give numbers in that type."""
    log = LOG.assign(item=LOG["item"].map(decimal.Decimal))
    assert set(muster.Recommender(**QUICK).fit(log).recommend()["item"]) <= set(log["item"])


def test_an_id_with_leading_zeros_does_not_come_back_as_another_id():
    items = pd.DataFrame({"item": ["7", "007"], "kind": ["a", "b"]})
    found = muster.Recommender(items=items, **QUICK).fit(LOG).recommend(1, 99, include_seen=True)
    assert {"7", "007"} <= set(found["item"])


def test_a_recommender_answers_in_the_library_that_it_was_given(fitted):
    wanted = fitted.recommend([3, 4], 2)
    for convert in (pl.from_pandas, pa.table):
        found = muster.Recommender(**QUICK).fit(convert(LOG)).recommend([3, 4], 2)
        assert found.equals(convert(wanted))
    array = LOG[["userId", "item", "at"]].to_numpy()
    found = muster.Recommender(**QUICK | {"time": 2}).fit(array).recommend([3, 4], 2)
    assert found.dtypes.equals(wanted.dtypes)
    with pytest.raises(muster.InvalidError, match="user= must name one of X's columns: at, who"):
        muster.Recommender().fit(LOG.rename(columns={"userId": "who"}))


def test_a_recommender_is_cross_validated_by_ndcg():
    folds = KFold(2, shuffle=True, random_state=1)
    recommender = muster.Recommender(**QUICK | {"time": None})
    weights = {"recommender__sample_weight": 1 + LOG["at"] % 2}
    # A random order would give about 0.1, since a third of the events repeat a seen item.
    assert cross_val_score(make_pipeline(recommender), LOG, cv=folds, params=weights).min() > 0.25
