"""Classifier and Regressor are muster.train() with scikit-learn's manners."""

import copy
import os
import pickle
import subprocess
import sys
import tempfile

import harness
import numpy as np
import optuna
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from frames import FRAME
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import muster

X, Y = FRAME.drop(columns="label"), FRAME["label"]
QUICK = {"epochs": 1, "dim": 2, "threads": 1}

# docs/python.md names these too.
CANNOT_APPLY = {
    "check_sample_weight_equivalence_on_dense_data": "Repeating a row changes the holdout, the "
    "batches and the bins, and weighting it does not."
}
CANNOT_APPLY_TO_EVENTS = dict.fromkeys(
    [
        "check_estimators_pickle",
        "check_pipeline_consistency",
        "check_sample_weights_not_overwritten",
        "check_sample_weights_shape",
    ],
    "Read as a log, its X has no user with two different items, which leaves nothing to learn.",
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", ["Classifier", "Regressor", "Recommender"])
def test_scikit_learns_checks_pass_with_the_defaults(name):
    estimator = getattr(muster, name)(threads=1)
    listed = CANNOT_APPLY | (CANNOT_APPLY_TO_EVENTS if name == "Recommender" else {})
    results = estimator_checks.check_estimator(estimator, expected_failed_checks=listed)
    assert {each["check_name"] for each in results if each["status"] == "xfail"} == set(listed)
    assert sum(each["status"] == "passed" for each in results) >= 30
    if name != "Recommender":  # Its predict() needs only the user and the item.
        estimator_checks.check_dataframe_column_names_consistency(name, estimator)


@pytest.fixture(scope="module")
def fitted():
    return muster.Classifier(**QUICK).fit(X, Y)


def bytes_of(estimator, tmp_path):
    estimator.model_.save(tmp_path / "saved")
    return (tmp_path / "saved").read_bytes()


@pytest.mark.parametrize(
    "convert", [lambda frame: frame.rename_axis("row"), pl.from_pandas, pa.table], ids=range(3)
)
def test_a_frame_gives_the_model_of_the_command(convert, tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    harness.train(tmp_path / "a.csv", tmp_path / "run", "--epochs", 1, "--dim", 2)
    classifier = muster.Classifier(**QUICK).fit(convert(X), Y)
    assert bytes_of(classifier, tmp_path) == harness.model_bytes(tmp_path / "run")
    wanted = np.float32(harness.predict(tmp_path / "run", tmp_path / "a.csv"))
    assert np.array_equal(classifier.predict_proba(convert(X))[:, 1], wanted)
    for at in (0, 1):
        assert classifier.predict_proba(convert(X[at : at + 1]))[0, 1] == wanted[at]
    assert list(classifier.feature_names_in_) == list(X)


def test_an_array_is_read_by_place_and_may_hold_text(tmp_path):
    named = X.set_axis([f"x{at}" for at in range(5)], axis=1)
    wanted = muster.Classifier(categorical="x4", ignore=["x0"], **QUICK).fit(named, Y)
    mask = [False] * 4 + [True]
    for cells in (X.to_numpy(), X.to_numpy().tolist(), X.set_axis(range(5, 10), axis=1)):
        for columns in (4, [-1], mask):
            found = muster.Classifier(categorical=columns, ignore=[0], **QUICK).fit(cells, Y)
            assert bytes_of(found, tmp_path) == bytes_of(wanted, tmp_path)
        assert np.array_equal(found.predict_proba(cells), wanted.predict_proba(named))
    with pytest.raises(muster.InvalidError, match="ignore= has column 5, and X has 5"):
        muster.Classifier(ignore=[5]).fit(X, Y)


@pytest.mark.parametrize(
    "classes",
    [
        *([False, True], [-1, 1], [1, 2], [-1, 0], [2.0, 7.0], ["no", "yes"], ["<=50K", ">50K"]),
        *(["A", "a"], ["01", "1"], ["none", "some"], ["a", "b, c"]),
        *(["churn", "none"], ["a", 'b"']),  # `eval` cannot read these.
    ],
    ids=str,
)
def test_any_two_classes_give_the_same_probabilities(fitted, classes):
    y = Y.map(dict(enumerate(classes)))
    classifier = muster.Classifier(**QUICK).fit(X, y)
    assert list(classifier.classes_) == classes
    wanted = fitted.predict_proba(X)
    assert np.array_equal(classifier.predict_proba(X), wanted)
    assert list(classifier.predict(X)) == [classes[at] for at in wanted.argmax(axis=1)]
    if classes[0] in (-1, 1, 2.0, "no", "<=50K"):
        assert muster.evaluate(classifier, X.assign(label=y)) == muster.evaluate(fitted, FRAME)


def test_weights_and_validation_rows_are_those_of_train(tmp_path):
    weights = 1 + np.arange(600) % 3 * Y
    rows = FRAME.assign(sample_weight=weights.astype(float))
    result = muster.train(
        rows[:500], valid=rows[500:], label="label", weight="sample_weight", out=tmp_path, **QUICK
    )
    classifier = muster.Classifier(**QUICK).fit(
        X[:500],
        Y[:500],
        weights[:500],
        X_val=X[500:],
        y_val=Y[500:],
        sample_weight_val=weights[500:],
    )
    assert bytes_of(classifier, tmp_path) == harness.model_bytes(tmp_path)
    assert classifier.result_["valid_logloss"] == result["valid_logloss"]


def test_several_columns_of_y_are_heads_and_may_be_unobserved(tmp_path):
    y = pd.DataFrame({"click": Y, "buy": (X["price"] > 20).astype("Int64").where(Y == 1)})
    for kind, role in ((muster.Classifier, "label"), (muster.Regressor, "target")):
        muster.train(X.join(y), out=tmp_path / role, **{role: list(y)}, **QUICK)
        estimator = kind(**QUICK).fit(X, y)
        found = estimator.predict_proba(X) if role == "label" else estimator.predict(X)
        assert np.array_equal(found, muster.predict(tmp_path / role, X))
        assert found.shape == (600, 2)


def test_side_tables_histories_and_losses_are_parameters(tmp_path):
    log = X.assign(when=np.arange(600))
    items = pd.DataFrame({"item": sorted(set(X["item"]))}).assign(genre=lambda f: f.index % 3)
    options = {"user": "user", "item": "item", "time": "when", "items": items, "loss": "poisson"}
    muster.train(log, target="visits", out=tmp_path, **options, **QUICK)
    regressor = clone(muster.Regressor(**options, **QUICK))
    regressor.fit(log.drop(columns="visits"), log["visits"])
    assert bytes_of(regressor, tmp_path) == harness.model_bytes(tmp_path)


def test_a_column_of_x_may_have_the_name_of_y_or_of_the_weights(caplog):
    frame = X.assign(label=X["price"], Sample_Weight=X["visits"])
    classifier = muster.Classifier(**QUICK).fit(frame, Y, np.ones(600))
    assert {"label", "sample_weight"} < classifier.model_.columns.keys()
    assert 'X has a column "label", as y is called' in caplog.text


def test_a_fitted_estimator_pickles_and_leaves_no_files(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("muster.estimators._SMALL_TABLE_BYTES", 0)
    child = muster.Classifier(init_from=fitted.model_, **QUICK).fit(X[:200], Y[:200])
    for twin in (pickle.loads(pickle.dumps(child)), copy.deepcopy(child)):
        assert np.array_equal(twin.predict_proba(X), child.predict_proba(X))
        again = clone(twin).fit(X[:200], Y[:200])
        assert np.array_equal(again.predict_proba(X), child.predict_proba(X))
    assert not np.array_equal(child.predict_proba(X), fitted.predict_proba(X))
    assert not list(tmp_path.iterdir())


def test_a_clone_keeps_the_model_of_a_fitted_init_from(fitted):
    child = muster.Classifier(init_from=fitted, **QUICK)
    twin = clone(child).fit(X[:200], Y[:200])
    assert np.array_equal(twin.predict_proba(X), child.fit(X[:200], Y[:200]).predict_proba(X))


def test_a_parameter_may_name_a_column_that_has_a_line_break():
    frame = X.rename(columns={"price": "net\nprice"})
    classifier = muster.Classifier(categorical=["net\nprice"], **QUICK).fit(frame, Y)
    assert classifier.model_.columns["net_price"] == "category"


def test_a_call_that_takes_no_array_says_how_to_name_its_columns():
    array = X[["price"]].to_numpy()
    model = muster.Classifier(**QUICK).fit(array, Y).model_
    with pytest.raises(TypeError, match=r'DataFrame\(X\).add_prefix\("x"\)'):
        model.explain(array)
    assert model.explain(pd.DataFrame(array).add_prefix("x")).columns == ["x0"]


def test_with_out_the_run_is_kept_and_resumed(tmp_path):
    classifier = muster.Classifier(out=tmp_path, **QUICK).fit(X, Y)
    assert (tmp_path / "report.html").exists()
    assert classifier.set_params(epochs=2).fit(X, Y).result_["resumed_from_step"] > 0
    with pytest.raises(muster.InvalidError, match="fresh=True"):
        classifier.fit(X[:300], Y[:300])
    with pytest.raises(NotFittedError):
        classifier.predict(X)


def test_importances_are_in_the_order_of_x():
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(900, 3)), columns=["Z", "B a", "c"])
    regressor = muster.Regressor(ignore="c", **QUICK).fit(frame, frame["B a"].to_numpy())
    weak, strong, ignored = regressor.feature_importances_
    assert strong > 10 * weak >= ignored == 0
    assert not hasattr(
        regressor.set_params(holdout=0).fit(frame, frame.index), "feature_importances_"
    )


def test_nullable_labels_keep_their_type():
    assert muster.Classifier(**QUICK).fit(X, Y.astype("boolean")).predict(X).dtype == bool
    with pytest.raises(muster.InvalidError, match="y has a missing value"):
        muster.Classifier().fit(X, Y.astype("string").where(Y.index > 0))


def test_random_state_is_the_seed(fitted):
    seeded, stated = (muster.Classifier(**{key: 5}, **QUICK) for key in ("seed", "random_state"))
    found = seeded.fit(X, Y).predict_proba(X)
    assert np.array_equal(stated.fit(X, Y).predict_proba(X), found)
    assert not np.array_equal(fitted.predict_proba(X), found)


def test_scikit_learns_tools_take_the_estimators():
    rows = pd.DataFrame(np.random.default_rng(1).normal(size=(400, 2)), columns=["a", "b"])
    rows["city"] = ["Oslo", "Lima"] * 200
    y = rows["a"] + (rows["city"] == "Oslo") * 2 > 1
    scale = make_column_transformer((StandardScaler(), ["a", "b"]), remainder="passthrough")
    pipeline = make_pipeline(scale, muster.Classifier(**QUICK))
    grid = {"classifier__model": ["lr"], "classifier__learning_rate": [1e-9, 0.5]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2).fit(rows, y)
    assert search.best_params_["classifier__learning_rate"] == 0.5
    best = search.best_estimator_[-1]
    assert cross_val_score(best, rows, y, scoring="roc_auc", cv=2).min() > 0.9
    assert CalibratedClassifierCV(best, cv=2).fit(rows, y).score(rows, y) > 0.8
    three = pd.cut(rows["a"], [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"])
    assert OneVsRestClassifier(best).fit(rows, three).score(rows, three) > 0.8
    assert "learning_rate" in best._repr_html_()


@pytest.mark.slow
def test_searches_run_in_processes_and_in_threads(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(harness.ROOT / "python"))
    regressor = muster.Regressor(**QUICK)
    scores = cross_val_score(regressor, X, Y, cv=2, n_jobs=2)
    assert np.array_equal(scores, cross_val_score(regressor, X, Y, cv=2))

    def objective(trial):
        dim = trial.suggest_int("dim", 2, 8)
        return cross_val_score(clone(regressor).set_params(dim=dim), X, Y, cv=2).mean()

    study = optuna.create_study(direction="maximize")
    study.enqueue_trial({"dim": 2})
    study.optimize(objective, n_trials=4, n_jobs=2)
    assert scores.mean() in [trial.value for trial in study.trials]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X, "label"), r"as in frame\['label'\]"),
        ((X, Y[:9]), "X has 600 samples, and y has 9"),
        ((X, Y * 0), "only one class, 0"),
        ((X, X["visits"]), "OneVsRestClassifier"),
        ((X, Y / 3), "Use muster.Regressor"),
        ((X, Y.where(Y.index > 0)), "y contains NaN"),
        ((X, [None, *["a", "b"] * 299, "a"]), "missing value"),
        ((X, X[["visits", "visits"]].to_numpy()), "columns of 0, 1, or NaN"),
        ((X, Y, -Y), "no negative weight"),
        (("clicks.csv", Y), r"muster.train\(\) and muster.Model take paths"),
        ((pl.from_pandas(X).lazy(), Y), r"call its collect\(\) first"),
        ((scipy.sparse.eye(600).tocsr(), Y), "needs no one-hot encoding"),
    ],
    ids=range(12),
)
def test_a_mistake_in_fit_is_named(arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        muster.Classifier(**QUICK).fit(*arguments)


def test_a_mistake_in_predict_is_named(fitted):
    with pytest.raises(ValueError, match="yet now missing:\n- city"):
        fitted.predict(X.drop(columns="city"))
    dirty = X[:3].assign(price=["1", "dear", "2"])
    with pytest.raises(muster.InvalidError, match=r"row 2, .*price.*skip_bad_rows=True"):
        fitted.predict(dirty)
    skipping = copy.copy(fitted).set_params(skip_bad_rows=True)
    assert np.isnan(skipping.predict_proba(dirty)[:, 1]).tolist() == [False, True, False]
    with pytest.raises(muster.InvalidError, match="has no class"):
        skipping.predict(dirty)


WITHOUT_SCIKIT_LEARN = """
import sys
from muster import *
import muster
assert not {"sklearn", "scipy", "pandas", "pyarrow", "IPython"} & sys.modules.keys()
sys.modules["sklearn"] = None
import inspect
assert "train" in dict(inspect.getmembers(muster))
muster.Classifier
"""


def test_the_package_imports_scikit_learn_only_for_an_estimator():
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_SCIKIT_LEARN],
        env={**os.environ, "PYTHONPATH": str(harness.ROOT / "python")},
        capture_output=True,
        text=True,
        timeout=harness.DEADLINE_S,
    )
    assert done.stderr.rstrip().endswith("pip install --upgrade scikit-learn pyarrow")
    assert "line 9" in done.stderr
