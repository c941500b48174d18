"""The keywords are the library's options: typed, documented, and named so in every message."""

import inspect
import re
import typing

import pytest
from frames import FRAME

import muster
from muster import _options
from muster._keywords import options_of
from muster._spelling import respell

LINK = {"listen", "connect", "key", "compress"}
FILES = {"columns", "separator", "quoting", "encoding", "decimal"}
NOT_FLAGS = {"self", "run", "data", "progress", "on_event", "random_state", "history"}
# fit() gives the heads, the weights and the validation rows. Files and links are train()'s.
NOT_PARAMETERS = LINK | FILES | {"secret", "pipeline", "partner_depth", "label_epsilon"}
NOT_PARAMETERS |= {"label", "target", "positive", "positives", "valid"}
NOT_IN_MEMORY = LINK | {"timeout", "start_timeout", "out", "keep", "escape_formulas", "explain"}

# Each call, its commands, the class that a new flag goes in, and the flags that it does without.
CALLS = [
    (muster.train, ["train"], "LearningOptions (or TrainOptions, if estimators lack it)", set()),
    (muster.Classifier, ["train"], "LearningOptions", NOT_PARAMETERS | {"weight", "loss"}),
    (muster.Regressor, ["train"], "LearningOptions", NOT_PARAMETERS | {"weight", "negative_rate"}),
    (muster.Recommender, ["train"], "LearningOptions", NOT_PARAMETERS | {"loss", "negative_rate"}),
    (muster.predict, ["predict"], "PredictFileOptions", set()),
    (muster.Model.predict, ["predict"], "PredictOptions", NOT_IN_MEMORY),
    (muster.Model.explain, ["predict"], "PredictOptions", NOT_IN_MEMORY),
    (muster.evaluate, ["eval"], "EvaluateOptions", set()),
    (muster.recommend, ["recommend"], "RecommendOptions", set()),
    (muster.Model.recommend, ["recommend"], "RecommendOptions", set()),
    (muster.export, ["export"], "ExportOptions", set()),
    (muster.serve, ["serve"], "ServeOptions", set()),
    (muster.join_tables, ["join"], "JoinOptions", set()),
    (muster.join, ["run", "worker"], "RunOptions", {"max_memory"}),
]


def likely_type(info):
    if info.placeholder is None:
        return "bool"
    if (
        re.fullmatch(r"[a-z]\w*(\|\w+)+", info.placeholder)
        and not info.may_repeat
        and info.name != "model"
    ):
        return 'Literal["' + info.placeholder.replace("|", '", "') + '"]'
    usual = {"N": "int", "K": "int", "X": "float", "A,B": "Names", "FILE": "FilePath"}
    return usual.get(info.placeholder, "str")


@pytest.mark.parametrize(
    ("call", "commands", "holder", "left_out"), CALLS, ids=[each[0].__qualname__ for each in CALLS]
)
def test_a_call_has_a_typed_and_documented_keyword_for_each_flag(call, commands, holder, left_out):
    flags = {key: info for command in commands for key, info in options_of(command).items()}
    only_trains = _options.TrainOptions.__annotations__.keys()
    only_trains -= _options.LearningOptions.__annotations__.keys()
    parameters = inspect.signature(call).parameters
    lacking = flags.keys() - parameters.keys() - left_out
    lacking -= only_trains if inspect.isclass(call) else set()
    lines = "; ".join(f"{key}: {likely_type(flags[key])} | None" for key in sorted(lacking))
    assert not lacking, f"in python/muster/_options.py, add to {holder}: {lines}"
    extra = parameters.keys() - flags.keys() - NOT_FLAGS - {"users"}
    assert not extra, f"python/muster/_options.py has {extra}, which muster {commands[0]} lacks"
    assert not parameters.keys() & left_out

    text = (call.__init__ if inspect.isclass(call) else call).__doc__
    for key in parameters.keys() & flags.keys():
        assert re.search(rf"^{key}\n    \S", text, re.MULTILINE), key
        assert parameters[key].annotation is not inspect.Parameter.empty
        written, wanted = str(parameters[key].annotation), likely_type(flags[key])
        if wanted.startswith(("Literal", "bool")):
            assert written.replace("'", '"') == f"{wanted} | None", f"mend {key} in _options.py"
    assert not re.search(r"--(?!json|explain)[a-z]", text)


def test_the_types_can_be_resolved():
    names = {"Trained": muster._model.Trained, "np": pytest.importorskip("numpy")}
    hints = typing.get_type_hints(_options.ClassifierOptions, localns=names)
    assert hints["dim"] == int | None


@pytest.mark.parametrize(
    ("keyword", "advice"),
    [
        ("lerning_rate", "did you mean learning_rate=?"),
        ("learning-rate", "did you mean learning_rate=?"),
        ("Epochs", "did you mean epochs=?"),
        ("batch_size", "did you mean batch=?"),
        ("n_jobs", "did you mean threads=?"),
        ("verbose", "did you mean progress=?"),
        ("giraffe", "lists them"),
    ],
)
def test_an_unknown_keyword_gets_the_nearest(tmp_path, keyword, advice):
    for call in (
        lambda: muster.train(FRAME, label="label", out=tmp_path / "run", **{keyword: 1}),
        lambda: muster.Classifier(**{keyword: 1}),
        lambda: muster.Regressor().set_params(**{keyword: 1}),
    ):
        with pytest.raises(
            muster.InvalidError, match=f"no option {keyword}; .*{re.escape(advice)}"
        ):
            call()


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("lower --learning-rate or --dense-rate.", "lower learning_rate= or dense_rate=."),
        ("replace it with --fresh", "replace it with fresh=True"),
        ("try --holdout 0.", "try holdout=0."),
        ("--dim takes a number", "dim= takes a number"),
        ("use --model deepfm, or --mode async", 'use model="deepfm", or mode="async"'),
        ("with --label COL, or", "with label=COL, or"),
        ("give --positives COL=A,B", "give positives={COL: [A, B]}"),
        ("try --separator '::'", "try separator='::'"),
        ("--out my run is a file", 'out="my run" is a file'),
        ("within 3 s (--start-timeout)", "within 3 s (start_timeout=)"),
        ("--user, --item and --time", "user=, item= and time="),
        # The user's own text, commands, and the flags of other commands stay as they are.
        ('found "--dim" in a--dim, --dim.csv and x/--dim', None),
        ("run `muster worker RUN --gpu`", None),
        ("a join with --negatives", None),
    ],
)
def test_flags_are_written_as_keywords(flags, keywords):
    assert respell(flags, options_of("train"), {"out": ["my run"]}) == (keywords or flags)


def test_errors_warnings_and_events_speak_of_keywords(tmp_path, caplog):
    with pytest.raises(muster.InvalidError, match=r"^learning_rate= takes a number"):
        muster.train(FRAME, label="label", out=tmp_path, learning_rate=-1)
    with pytest.raises(muster.InvalidError, match=r"^servers= takes"):
        muster.join(servers=-1)
    events = []
    frame = FRAME.assign(row=[f"r{at}" for at in range(len(FRAME))])
    options = {"label": "label", "out": tmp_path, "epochs": 1, "l1": 2}
    muster.train(frame, **options, on_event=lambda *event: events.append(event))
    for said in (caplog.text, str(events)):
        assert "l1= has no effect" in said
        assert "consider ignore=" in said
    with pytest.raises(muster.InvalidError, match="replace it with fresh=True") as raised:
        muster.train(frame, **options, dim=3)
    assert "--" not in str(raised.value)


def test_what_fit_takes_is_not_a_parameter():
    with pytest.raises(muster.InvalidError, match=r"give fit\(\) sample_weight="):
        muster.Classifier(class_weight="balanced")


def test_a_count_may_be_a_whole_float(model_of):
    assert model_of(FRAME, max_steps=1e1) == model_of(FRAME, max_steps=10)
    with pytest.raises(muster.InvalidError, match="max_steps= takes a whole number"):
        model_of(FRAME, max_steps=1.5)


def test_the_winner_of_tuning_is_given_as_keywords_that_repeat_it(tmp_path):
    options = {"label": "label", "max_steps": 10, "threads": 1}
    best = muster.train(FRAME, out=tmp_path / "tuned", tune=4, **options)["best_options"]
    assert isinstance(best["hidden"], list)
    muster.train(FRAME, out=tmp_path / "again", **options, **best)
    assert muster.inspect(tmp_path / "again") == muster.inspect(tmp_path / "tuned")
