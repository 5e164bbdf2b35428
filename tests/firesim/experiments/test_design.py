import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import stats

from analysis.errors import InputError
from firesim.experiments.design import build_design
from firesim.scenario.schema import SweepSection

UNIT_RANGE = {"low": 0, "high": 1}


def create_design(seed=0, integer_names=(), **section):
    return build_design(SweepSection(**section), seed, frozenset(integer_names))


def list_trials(design):
    return [
        (design.get_seed(trial), design.get_condition(design.locate_trial(trial)[0]))
        for trial in range(design.trial_count)
    ]


def list_values(design, name):
    return [condition[name] for _, condition in list_trials(design)]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(1, 3))
def test_a_factorial_design_is_the_product_of_its_levels(sizes, replicates):
    vary = {f"x{number}": list(range(size)) for number, size in enumerate(sizes)}
    counts = Counter(
        tuple(condition.values())
        for _, condition in list_trials(create_design(vary=vary, replicates=replicates))
    )
    assert counts == dict.fromkeys(itertools.product(*vary.values()), replicates)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(216, 400))
def test_a_partial_cycle_is_spread_over_the_levels_of_every_factor(sizes, trials):
    design = create_design(
        vary={f"x{number}": list(range(size)) for number, size in enumerate(sizes)}, trials=trials
    )
    for name in design.names:
        counts = Counter(list_values(design, name)).values()
        assert max(counts) - min(counts) <= 1


@pytest.mark.parametrize(
    "section",
    [
        {},
        {"vary": {"a": [1, 2, 3]}, "common_seeds": True},
        {"table": [{"a": 1}, {"a": 5}]},
        {"design": "random", "vary": {"a": UNIT_RANGE, "b": ["x", "y"]}, "replicates": 2},
    ],
)
def test_a_larger_design_begins_with_the_smaller(section):
    assert list_trials(create_design(trials=50, **section))[:20] == list_trials(
        create_design(trials=20, **section)
    )


def test_the_order_in_which_names_are_given_changes_nothing():
    assert list_trials(create_design(vary={"a": [1, 2], "b": [3, 4]})) == list_trials(
        create_design(vary={"b": [3, 4], "a": [1, 2]})
    )


@given(st.integers(0, 10**15 - 1))
def test_seeds_are_distinct_fit_a_spreadsheet_and_are_new_for_the_next_sweep(seed):
    seeds, others = ({row[0] for row in list_trials(create_design(each))} for each in (seed, seed ^ 1))
    assert len(seeds) == 343
    assert max(seeds) < 10**15
    assert not seeds & others


@pytest.mark.parametrize("kind", ["factorial", "random", "latin_hypercube"])
def test_common_seeds_give_every_condition_the_same_seeds(kind):
    vary = {"a": [1, 2, 3, 4] if kind == "factorial" else UNIT_RANGE}
    seeds = {}
    for seed, condition in list_trials(
        create_design(design=kind, vary=vary, trials=20, replicates=5, common_seeds=True)
    ):
        seeds.setdefault(condition["a"], set()).add(seed)
    assert [len(each) for each in seeds.values()] == [5] * 4
    assert len(set().union(*seeds.values())) == 5


@given(st.integers(1, 60), st.integers(0, 1000))
def test_a_latin_hypercube_has_one_point_in_each_stratum(points, seed):
    design = create_design(
        seed, design="latin_hypercube", vary={"a": UNIT_RANGE, "b": {"low": 10, "high": 30}}, trials=points
    )
    assert sorted(int(value * points) for value in list_values(design, "a")) == list(range(points))
    assert sorted(int((value - 10) / 20 * points) for value in list_values(design, "b")) == list(
        range(points)
    )


@pytest.mark.parametrize("kind", ["random", "latin_hypercube"])
def test_sampled_values_are_uniform_and_unrelated(kind):
    design = create_design(
        design=kind,
        vary={"a": UNIT_RANGE, "b": UNIT_RANGE, "n": {"low": 2, "high": 5}},
        integer_names="n",
        trials=2000,
    )
    assert stats.kstest(list_values(design, "a"), "uniform").pvalue > 0.01
    assert stats.pearsonr(list_values(design, "a"), list_values(design, "b")).pvalue > 0.01
    counts = Counter(list_values(design, "n"))
    assert sorted(counts) == [2, 3, 4, 5]
    assert stats.chisquare(list(counts.values())).pvalue > 0.01


def test_nested_tables_are_dotted_keys():
    section = SweepSection(
        vary={"wind": {"from_deg": UNIT_RANGE}, "factors": {"moisture": [4]}, "time_limit_h": 5}
    )
    assert section.vary == {"wind.from_deg": UNIT_RANGE, "moisture": [4], "time_limit_h": [5]}


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"vary": {"a": UNIT_RANGE}}, "a is a range"),
        ({"vary": {"a": [1, 2, 3]}, "trials": 2}, "cannot cover the 3 conditions"),
        ({"vary": {"a": [1, 2, 3]}, "trials": 7, "replicates": 2}, "are not 7 trials"),
        ({"vary": {name: list(range(100)) for name in "abcdefgh"}}, "design size"),
        ({"vary": {"a": [1, 2]}, "replicates": 10**8}, "design size"),
        ({"design": "latin_hypercube", "vary": {"a": UNIT_RANGE}, "trials": 10**8}, "design size"),
        ({"design": "random"}, "at least one name in vary"),
        ({"design": "random", "vary": {"a": UNIT_RANGE}, "common_seeds": True}, "a single seed"),
        (
            {"design": "random", "vary": {"a": UNIT_RANGE}, "trials": 7, "replicates": 2},
            "must be a multiple of replicates",
        ),
        ({"vary": {"a": []}}, "at least one level"),
        ({"vary": {"a": {"low": 2, "high": 1}}}, "must be below"),
        ({"vary": {"moisture": [1], "factors.moisture": [2]}}, "named twice"),
        ({"table": [{"a": 1}], "vary": {"b": [1]}}, "mutually exclusive"),
        ({"table": [{"seed": 1}, {"seed": 2}], "replicates": 2}, "runs each of its 2 rows once"),
        ({"table": [{"seed": 1}, {"seed": 2.5}]}, "row 2: seed must be an integer"),
        ({"table": [{"seed": 1.07409e14}]}, "rounded by a spreadsheet"),
        ({"seed": -1}, "seed must be an integer"),
    ],
)
def test_a_design_that_cannot_be_run_is_refused(section, message):
    with pytest.raises((InputError, ValidationError), match=message):
        create_design(**section)
