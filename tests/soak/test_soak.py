"""A short slice of scripts/soak. It leaves out the workloads that need MinIO."""

import pytest
from soak import Soak
from workloads import WORKLOADS

QUICK = ("kept-rows", "two-parties")


@pytest.fixture(scope="module")
def soak(tmp_path_factory):
    return Soak(tmp_path_factory.mktemp("soak").resolve(), seed=1)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow)
        for name, workload in WORKLOADS.items()
        if not workload.needs_store
    ],
)
def test_a_run_under_seeded_faults_ends_with_the_undisturbed_bytes(soak, name):
    before = soak.faults.total()
    with soak.new_lane() as lane:
        soak.run_once(lane, name, number=0, bursts=4)
    assert soak.faults.total() > before or name == "trees"  # Trees may end before the first fault.
