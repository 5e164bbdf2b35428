import numpy as np
import pytest

from analysis.errors import InputError
from analysis.scoring import to_answer_key
from analysis.synthetic import paper_model
from firesim.truth import total_effects
from tests.firesim.truth.processes import TOY_PROCESS


def test_total_effects_match_path_sums_and_their_intervals_cover():
    model = paper_model()
    true_effects = {(e["from"], e["to"]): e["standardised"] for e in to_answer_key(model).total_effects}
    is_covered = []
    for seed in range(25):
        causes = ["wind_speed", "number_of_plans"]
        for entry in total_effects(model, causes, ["shutdown_time"], twins=150, seed=seed):
            expected = true_effects[entry["from"], entry["to"]]
            assert entry["slope"] == pytest.approx(expected)
            assert entry["effect"] == pytest.approx(expected * entry["step"])
            low, high = entry["standardised_interval"]
            is_covered.append(low < expected < high)
    assert len(is_covered) == 50
    assert 0.85 <= np.mean(is_covered) < 1


def test_interval_of_noisy_slope_covers():
    entries = [total_effects(TOY_PROCESS, "b", "y", twins=60, seed=seed, workers=1)[0] for seed in range(60)]
    assert 0.85 <= np.mean([low < 0 < high for low, high in (e["slope_interval"] for e in entries)]) < 1


def test_wind_speed_increases_shutdown_time():
    (entry,) = total_effects("phoenix", "wind_speed", "shutdown_time", twins=50, workers=1)
    assert entry["standardised_interval"][0] > 0


def test_result_does_not_depend_on_worker_count():
    serial, parallel = (total_effects(paper_model(), twins=60, workers=count) for count in (1, 2))
    assert serial == parallel


def test_outcome_is_refused_as_cause():
    with pytest.raises(InputError, match="no forceable variable 'y'"):
        total_effects(TOY_PROCESS, ["y"])
