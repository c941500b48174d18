"""Tables against optimizers written in NumPy, in a run of this process alone."""

import threading

import numpy as np
import pytest

import muster


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with muster.join(tmp_path_factory.mktemp("run")) as joined:
        yield joined


def step(optimizer, state, gradient, rate=0.1, l2=0.01):
    """`state` is the weights, two arrays of the optimizer's, and the count of steps."""
    weights, first, second, count = state
    if optimizer == "ftrl":
        total = first + gradient**2
        second = second + gradient - (np.sqrt(total) - np.sqrt(first)) / rate * weights
        return -second / (np.sqrt(total) / rate + l2), total, second, count + 1
    gradient = gradient + l2 * weights
    if optimizer == "adam":
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        mean, square = first / (1 - 0.9 ** (count + 1)), second / (1 - 0.999 ** (count + 1))
        return weights - rate * mean / (np.sqrt(square) + 1e-8), first, second, count + 1
    first = first + gradient**2
    scale = np.sqrt(first) if optimizer == "adagrad" else 1
    return weights - rate * gradient / scale, first, second, count + 1


def first_state(optimizer, weights):
    weights = weights.astype(float)
    if optimizer == "adam":
        return weights, 0, 0, 0
    return weights, 0.5, -weights * (np.sqrt(0.5) / 0.1 + 0.01), 0


RATES = {"learning_rate": 0.1, "l2": 0.01, "accumulator": 0.5, "init_scale": 0.3}


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam", "ftrl"])
@pytest.mark.parametrize("dim", [1, 5, 256])
def test_sparse_steps_match_numpy(run, optimizer, dim):
    table = run.table(f"{optimizer}-{dim}", dim=dim, optimizer=optimizer, **RATES)
    draw = np.random.default_rng(dim)
    ids = np.array([0, 1, 2**63, 2**64 - 1, *draw.integers(2**62, size=400)], np.uint64)
    states = [first_state(optimizer, row) for row in table.pull(ids)]
    assert table.ids().size == 0
    for _ in range(5):
        chosen = np.append(draw.integers(len(ids), size=300), range(4))
        gradients = draw.normal(size=(len(chosen), dim)).astype(np.float32)
        table.push(ids[chosen], gradients)
        for at in set(chosen):
            states[at] = step(optimizer, states[at], gradients[chosen == at].sum(axis=0))
    np.testing.assert_allclose(table.pull(ids), [each[0] for each in states], atol=2e-5)
    assert table.ids().tolist() == sorted(
        id for id, each in zip(ids.tolist(), states, strict=True) if each[3]
    )


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam", "ftrl"])
@pytest.mark.parametrize("length", [1, 256, 70_001])
def test_dense_steps_match_numpy(run, optimizer, length):
    table = run.table(f"dense-{optimizer}-{length}", length=length, optimizer=optimizer, **RATES)
    values, *gradients = np.random.default_rng(length).normal(size=(4, length)).astype(np.float32)
    table.push(values)  # The optimizer must forget this one.
    table.set(values)
    state = first_state(optimizer, values)
    for gradient in gradients:
        table.push(gradient)
        state = step(optimizer, state, gradient)
    np.testing.assert_allclose(table.pull(), state[0], atol=2e-5)


def test_first_values_depend_on_seed_name_and_id_alone(run):
    ids = np.arange(4000)
    rows = run.table("first", dim=8, init_scale=0.5).pull(ids)
    assert (rows.mean(), rows.std()) == pytest.approx((0, 0.5), abs=0.01)
    assert np.array_equal(run.table("first", dim=8, init_scale=0.5).pull(ids[::-1]), rows[::-1])
    assert not np.array_equal(run.table("second", dim=8, init_scale=0.5).pull(ids), rows)
    assert not run.table("zeros", dim=8).pull(ids).any()


def test_l1_holds_weak_weights_at_zero(run):
    table = run.table("sparse", dim=1, optimizer="ftrl", l1=1)
    table.push([1, 2], [[0.5], [3]])
    weak, strong = table.pull([1, 2])[:, 0]
    assert weak == 0 > strong


def test_an_exact_table_changes_only_at_a_barrier(run):
    table = run.table(
        "exact", dim=1, optimizer="adagrad", learning_rate=1, accumulator=16, exact=True
    )
    table.push([7], [[1]])
    table.push([7], [[2]])
    assert table.pull([7]) == 0
    run.barrier("step")
    assert table.pull([7]) == pytest.approx(-3 / 5)
    for _ in range(1024):
        table.push([7], [[0]])
    with pytest.raises(muster.InvalidError, match="wait for a barrier"):
        table.push([7], [[0]])


def test_arrays_of_any_shape_and_type_mean_the_same(run):
    table = run.table("shapes", dim=2)
    table.set([-1, 3, 3], [[1, 2], [0, 0], [3, 4]])
    out = np.empty((2, 1, 2), np.float32)
    assert table.pull(np.array([[3, 9], [-1, 9]], np.int8)[:, :1], out=out) is out
    assert out.tolist() == [[[3, 4]], [[1, 2]]]
    assert table.pull(3).tolist() == table.pull(np.array(3, ">u2")).tolist() == [3, 4]
    assert table.pull([]).shape == (0, 2)
    assert table.ids().view(np.int64).tolist() == [3, -1]


def test_threads_may_share_a_table(run):
    table = run.table("shared", dim=1, optimizer="sgd", learning_rate=1)

    def push():
        for _ in range(200):
            table.push([1], [[-1]])

    threads = [threading.Thread(target=push) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert table.pull([1]) == 800


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda run: run.table("a"), "either a dim"),
        (lambda run: run.table("a", dim=2, length=2), "either a dim"),
        (lambda run: run.table("a", dim=257), "from 1 to 256"),
        (lambda run: run.table("a", dim=2**32 + 1), "from 1 to 256"),
        (lambda run: run.table("a", dim=-1), "dim must be from 0"),
        (lambda run: run.table("a", length=2**40), "over the limit"),
        (lambda run: run.table("a", dim=1, optimizer="lion"), "optimizer takes"),
        (lambda run: run.table("a", dim=1, rate=1), "no option rate"),
        (lambda run: run.table("a", dim=1, learning_rate=0), "above 0"),
        (lambda run: run.table("a", dim=1, l2=float("nan")), "must be finite"),
        (lambda run: run.table("a", dim=2, optimizer="ftrl", l1=1), "l1 needs"),
        (lambda run: [run.table("b", dim=n) for n in (2, 3)], "already has another dim"),
        (lambda run: run.table("b", dim=2).pull([1.5]), "integers"),
        (lambda run: run.table("b", dim=2).pull(), "needs ids"),
        (lambda run: run.table("b", dim=2).push([1], [1, 2]), r"needs shape \(1, 2\)"),
        (lambda run: run.table("b", dim=2).pull([1], out=np.empty((1, 2))), "float32"),
        (lambda run: run.table("c", length=2).pull([1]), "takes no ids"),
        (lambda run: run.table("c", length=2).ids(), "has no ids"),
    ],
)
def test_mistakes_are_named(run, call, words):
    with pytest.raises(muster.InvalidError, match=words):
        call(run)


@pytest.mark.slow
def test_a_run_has_room_for_4096_tables_and_for_1_gib_in_a_call(tmp_path):
    with muster.join(tmp_path / "run") as own:
        tables = [own.table(f"t{number}", dim=256) for number in range(4096)]
        with pytest.raises(muster.InvalidError, match="at most 4096 tables"):
            own.table("one more", dim=1)
        # These zeros take no memory until they are touched, and a refusal does not touch them.
        with pytest.raises(muster.InvalidError, match="GiB"):
            tables[0].pull(np.zeros(2**20, np.uint64))
        with pytest.raises(muster.InvalidError, match="GiB"):
            own.farm.publish(bytes(2**30 + 1))
        assert tables[-1].pull([1]).shape == (1, 256)
