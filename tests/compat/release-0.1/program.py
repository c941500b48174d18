"""Written against release 0.1, and never to be changed: it must pass with every later one.
Usage: muster run -n 2 -- python program.py CLICKS.csv ADDRESS, in a directory with pair.key."""

import sys

import numpy as np

import muster

data, address = sys.argv[1:]


def train():
    events = []
    result = muster.train(
        data,
        label="label",
        out="model",
        model="lr",
        epochs=2,
        ignore=["id", "tags"],
        fresh=True,
        on_event=lambda kind, fields: events.append(kind),
    )
    assert result["epochs"] == events.count("epoch") == 2
    assert muster.evaluate("model", data, group="city").keys() >= {"rows", "auc", "logloss", "gauc"}
    with muster.Model("model") as model:
        assert dict(model.columns) == {"city": "category", "price": "number"}
        row = {"city": "Lima", "price": 5}
        assert 0.5 < model.score(row) == model.score_rows([row])[0]
        assert model.predict(data).shape == (160,)


def lead(run):
    table = run.table("weights", dim=1, optimizer="sgd", learning_rate=0.5)
    table.set([7], [[3]])
    table.push([7], [[2]])
    assert (table.pull([7]).tolist(), table.ids().tolist()) == ([[2]], [7])
    run.farm.publish(b"model")
    assert run.farm.map([b"a", b"b"]) == [b"amodel", b"bmodel"]
    assert run.farm.collect(run.farm.submit(b"c", name="a job", tries=2)).data == b"cmodel"
    run.save(1, b"state")
    run.metrics.add("rounds")
    run.metrics.set("loss", 0.5)


with muster.join() as run:
    assert (run.size, run.has_gpu) == (2, False)
    if run.rank == 0:
        train()
        run.publish("sizes", {"rows": 160})
    assert run.setting("sizes") == {"rows": 160}
    with muster.Bridge(key="pair.key", **{["listen", "connect"][run.rank]: address}) as bridge:
        bridge.send("rank", 1, np.array([run.rank]))
        assert bridge.receive("rank", 1).tolist() == [1 - run.rank]
    run.barrier("crossed", timeout=60)
    if run.rank == 0:
        lead(run)
    else:
        run.farm.serve(lambda model, job: job + model)
assert "rounds" in str(run.metrics.merged())
for name in [
    "Invalid",
    "Io",
    "NoMemory",
    "Stopped",
    "Damaged",
    "Busy",
    "Lost",
    "TimedOut",
    "Failed",
]:
    assert issubclass(getattr(muster, name + "Error"), muster.Error)
print("passed")
