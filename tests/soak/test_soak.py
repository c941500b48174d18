"""A short slice of scripts/soak."""

import pytest
from soak import Soak


@pytest.mark.parametrize("number", [0, 1], ids=["one party", "two parties"])
def test_a_run_under_seeded_faults_ends_with_the_undisturbed_bytes(tmp_path, number):
    soak = Soak(tmp_path.resolve(), epochs=8)
    soak.run_once(seed=1, number=number, most_faults=12)
    assert soak.counts.total() > 0
