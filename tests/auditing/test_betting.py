import numpy as np
import pytest

from truepost.auditing.betting import Bettor, Hypothesis


def test_leaving_out_the_pairs_that_did_not_move_changes_no_bet():
    rng = np.random.default_rng(0)
    pilot, groups = rng.normal(size=(100, 3)), [Hypothesis(np.arange(3), 0.5)]
    whole, short = Bettor(pilot, groups), Bettor(pilot, groups)
    for before, step in rng.normal(size=(4, 2, 500, 3)):
        moved = rng.random(500) < 0.4
        after = before + (step + 0.3) * moved[:, None]
        whole.play(before, after, 500, 1e-3)
        short.play(before[moved], after[moved], 500, 1e-3)
    assert short.log_wealth == pytest.approx(whole.log_wealth, rel=1e-12) and whole.log_wealth > 1
    assert short.suspicion.z == pytest.approx(whole.suspicion.z, rel=1e-12)
