"""Named tensors between two bridges, on loopback."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from parties import Pair

import muster


@pytest.fixture
def pair(tmp_path):
    with Pair(tmp_path, None) as made:
        yield made


def listen(pair, **flags):
    return muster.Bridge(key=pair.key, listen=f"127.0.0.1:{pair.port}", **flags)


def connect(pair, **flags):
    return muster.Bridge(**{"key": pair.key, "connect": f"127.0.0.1:{pair.dialled_port}", **flags})


def finish(*bridges):
    with ThreadPoolExecutor() as threads:
        return [each.exception() for each in [threads.submit(one.finish) for one in bridges]]


@pytest.mark.parametrize("compress", [False, True])
def test_tensors_arrive_as_they_were_in_any_order(pair, compress):
    tensors = [np.arange(24).reshape(2, 3, 4).astype(kind) for kind in "efd?bhiqBHIQ"]
    tensors += [np.float32(1.5), np.empty((3, 0)), np.arange(6, dtype=">i4").reshape(2, 3).T]
    tensors += [np.random.default_rng(0).normal(size=1_000_000), np.zeros(1_000_000)]
    one, other = listen(pair, compress=compress), connect(pair)
    for step, tensor in enumerate(tensors):
        one.send("ø", step, tensor)
        one.send("other", step, step)
    for step, tensor in reversed(list(enumerate(tensors))):
        assert other.receive("other", step) == step
        got = other.receive("ø", step)
        assert (got.dtype, got.shape) == (tensor.dtype.newbyteorder("="), tensor.shape)
        assert np.array_equal(got, tensor)
        assert got.flags.writeable
    assert finish(one, other) == [None, None]


def test_cuts_lose_and_repeat_nothing(pair):
    with pair.proxied(cuts=[30_000] * 8) as proxy:
        one, other = listen(pair), connect(pair)
        for step in range(100):
            one.send("out", step, np.full(1000, step))
            other.send("back", step, other.receive("out", step) + 1)
            assert one.receive("back", step).tolist() == [step + 1] * 1000
        assert finish(one, other) == [None, None]
    assert not proxy.cuts


def test_a_restarted_party_is_noticed_and_the_bridge_begins_again(pair):
    one, other = listen(pair), connect(pair)
    other.send("old", 1, 0)
    other.send("hello", 1, 0)
    one.receive("hello", 1)
    other.stop()
    other.close()
    other = connect(pair)
    other.send("hello", 2, 5)
    with pytest.raises(muster.LostError, match="restarted"):
        one.receive("hello", 2)
    assert one.receive("hello", 2) == 5
    assert finish(one, other) == [None, None]


def test_programs_that_disagree_are_told_how(pair):
    one, other = listen(pair), connect(pair)
    other.send("activations", 1, 0)
    other.send("hello", 0, 0)
    one.receive("hello", 0)
    with pytest.raises(muster.TimedOutError, match=r'not sent "x" of step 1; it did send "activ'):
        one.receive("x", 1, timeout=0.05)
    with ThreadPoolExecutor() as threads:
        finishing = threads.submit(other.finish)
        with pytest.raises(muster.InvalidError, match='finished without sending "x" of step 1'):
            one.receive("x", 1)
        with pytest.raises(muster.InvalidError, match='"activations" of step 1, which was never'):
            one.finish()
        one.close()
        assert "the other party gave up" in str(finishing.exception())
    other.close()


def test_the_limit_on_early_tensors_spares_the_awaited_one_and_loses_none(pair):
    one, other = listen(pair), connect(pair)
    names = ["early"] * 4096 + ["awaited", "early", "late"]
    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: [other.send(name, step, step) for step, name in enumerate(names)])
        assert one.receive("awaited", 4096) == 4096
    with pytest.raises(muster.InvalidError, match=r"4097 tensors .* not asked for"):
        one.receive("late", 4098)
    assert [one.receive(names[step], step) for step in (4097, 4098)] == [4097, 4098]
    one.close()
    other.close()


def test_a_failure_crosses_but_not_its_reason(pair):
    one = listen(pair)
    with pytest.raises(KeyError), connect(pair):
        raise KeyError("a customer's name")
    with pytest.raises(muster.InvalidError, match=r"it failed, and its own log says why$"):
        one.receive("x", 0)
    one.close()


def test_ctrl_c_and_a_stop_end_a_wait(pair):
    bridge = listen(pair)
    threading.Timer(0.05, bridge.stop).start()
    with pytest.raises(muster.StoppedError), bridge:
        bridge.receive("x", 0)

    class Alarm(KeyboardInterrupt):
        pass

    def ring(*_):
        raise Alarm

    before = signal.signal(signal.SIGALRM, ring)
    try:
        bridge = listen(pair)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(Alarm), bridge:
            bridge.receive("x", 0)
    finally:
        signal.signal(signal.SIGALRM, before)


def test_a_signal_handler_may_only_stop_a_bridge_that_is_in_a_call(pair):
    bridge = listen(pair)

    def ring(*_):
        if not bridge._is_in_call:
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            return
        for call in (bridge.finish, bridge.close):
            with pytest.raises(muster.InvalidError, match="only a stop is allowed"):
                call()
        bridge.stop()

    before = signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        with pytest.raises(muster.StoppedError), bridge:
            bridge.receive("x", 0)
    finally:
        signal.signal(signal.SIGALRM, before)


def test_mistakes_are_named(pair):
    with pytest.raises(muster.InvalidError, match="needs `listen` or `connect`"):
        muster.Bridge(key=pair.key)
    with pytest.raises(muster.InvalidError, match="absent"):
        connect(pair, key=pair.directory / "absent")
    bridge = listen(pair)
    for tensor, words in [
        (np.array([{}]), "is of object"),
        (np.zeros((1,) * 9), "at most 8 axes"),
        (np.zeros(256 << 20, np.uint8), "over the limit"),
    ]:
        with pytest.raises(muster.InvalidError, match=words):
            bridge.send("x", 0, tensor)
    bridge.stop()
    bridge.close()
    with pytest.raises(muster.InvalidError, match="closed"):
        bridge.receive("x", 0)
