"""Written against release 0.2, and never to be changed: it must pass with every later one.
It uses what that release added. Usage: python program.py CLICKS.csv"""

import os
import pickle
import shutil
import sys
import tempfile
import urllib.request

import pandas as pd

import muster

data = os.path.abspath(sys.argv[1])
clicks = pd.read_csv(data)
events = pd.DataFrame(
    [(f"u{user}", f"i{(user + at) % 20}") for user in range(40) for at in range(5)],
    columns=["user", "item"],
)
QUICK = {"epochs": 2, "threads": 1}


def use_the_commands():
    muster.train(data, out="heads", label="label", target="price", features=["city"], **QUICK)
    scores = muster.predict("heads", data)
    assert scores.shape == (160, 2)
    assert muster.inspect("heads")["parameters"] > 0
    assert muster.export("heads", data, onnx="heads.onnx", embeddings="heads.csv")["ids"] > 0
    with muster.Model("heads") as model:
        assert model.outputs == ["label_probability", "price_prediction"]
        assert model.score({"city": "Lima"})["price_prediction"] == scores[0, 1]
        why = model.explain(clicks[:5])
        assert isinstance(why, muster.Explanation)
        assert (why.columns, len(why.contributions), len(why.baseline)) == (["city"], 5, 5)
        model.save("heads.safetensors")
    with muster.serve("heads.safetensors", http="127.0.0.1:0") as server:
        assert isinstance(server, muster.Server)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(f"{server.url.rstrip('/')}/v2/health/ready").status == 200


def follow():
    os.mkdir("logs")
    shutil.copy(data, "logs/001.csv")
    keywords = {"label": "label", "features": ["city"], "expire_after": 3, "max_steps": 1}
    assert muster.train("logs", follow=True, out="followed", **keywords)["files"] == 1


def use_the_estimators():
    rows = clicks[["city", "price"]]
    classifier = muster.Classifier(model="trees", trees=3).fit(rows, clicks["label"])
    assert list(classifier.classes_) == [0, 1]
    again = pickle.loads(pickle.dumps(classifier))
    assert (again.predict_proba(rows) == classifier.predict_proba(rows)).all()
    assert "segments" in muster.evaluate(classifier, clicks, by="city")
    regressor = muster.Regressor(**QUICK).fit(clicks[["city"]], clicks["price"])
    assert regressor.predict(clicks[["city"]]).shape == (160,)
    assert regressor.result_["epochs"] == 2

    recommender = muster.Recommender(**QUICK).fit(events)
    lists = recommender.recommend(["u1", "u2"], top=3)
    assert list(lists.columns) == ["user", "rank", "item", "score"]
    assert len(recommender.similar("i3", top=4)) == 4
    assert list(muster.recommend(recommender, ["u1", "u2"], top=3)["item"]) == list(lists["item"])
    assert len(recommender.model_.recommend(history=["i1"], top=2)["item"]) == 2


os.chdir(tempfile.mkdtemp(dir="."))
use_the_commands()
follow()
use_the_estimators()
print("passed")
