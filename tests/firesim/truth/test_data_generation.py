import pandas as pd
import pytest

from analysis.errors import InputError
from analysis.synthetic import paper_model
from firesim.truth import draw_data
from firesim.truth.data_generation import KINDS
from tests.firesim.truth.processes import TOY_PROCESS


def test_twin_rows_differ_only_downstream_of_their_target():
    table = draw_data(paper_model(), 40, "twins", targets=["fireline_built"])
    factual, twin = (table[start::2].reset_index(drop=True) for start in (0, 1))
    assert list(table.columns[(factual != twin).any()]) == ["target", "fireline_built", "shutdown_time"]


def test_intervention_makes_target_independent_of_its_causes():
    table = draw_data(paper_model(), 2000, "interventional", targets=["fireline_built"], hide=["wind_speed"])
    correlations = {
        name: rows["fireline_built"].corr(rows["number_of_plans"]) for name, rows in table.groupby("target")
    }
    assert correlations["none"] > 0.5
    assert abs(correlations["fireline_built"]) < 0.1
    assert "wind_speed" not in table


def test_successes_are_the_successful_rows_of_the_observational_table():
    table = draw_data(TOY_PROCESS, 200, "successes", workers=1)
    assert list(table.columns) == ["a", "b", "rounded", "late", "y"]
    expected = draw_data(TOY_PROCESS, 600, workers=1).query("a > 0").head(200).reset_index(drop=True)
    pd.testing.assert_frame_equal(table, expected)


@pytest.mark.parametrize(
    ("source", "kind"), [*((TOY_PROCESS, kind) for kind in KINDS), ("synthetic:paper", "observational")]
)
def test_smaller_table_is_prefix_of_larger_table(source, kind):
    small, large = (draw_data(source, rows, kind, seed=3, workers=1) for rows in (62, 1100))
    pd.testing.assert_frame_equal(small, large.head(62))
    assert not small.equals(draw_data(source, 62, kind, seed=4, workers=1))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"hide": ["q"]}, "no variable 'q'"),
        ({"rows": 5, "kind": "twins"}, "even"),
        ({"rows": 0}, "rows must be an integer from 2 to 1,000,000, got 0"),
        ({"targets": ["a"]}, "targets apply only"),
        ({"rows": 10, "kind": "twins", "targets": ["fixed"]}, "no target varies"),
    ],
)
def test_invalid_arguments_are_named(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        draw_data(TOY_PROCESS, workers=1, **options)
