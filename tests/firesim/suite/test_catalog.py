"""The shipped files. A failure here means that they are stale: run `python -m firesim.suite regenerate`."""

import subprocess
import sys

import numpy as np
import pytest

from analysis.errors import InputError
from firesim.experiments.identity import find_scenario_differences
from firesim.scenario.builtin import list_suite_scenarios
from firesim.suite import SUITE_VERSION, list_suite_entries, load_suite_key, load_suite_rows
from firesim.suite.audit import check_distinctness, replay_witnesses
from firesim.truth import TrialRunner, to_process
from firesim.truth.answer_key import iterate_witnesses
from firesim.truth.runner import create_random_stream, draw_seeds

STATIC_ENTRIES = [entry for entry in list_suite_entries() if entry.kind == "static"]
REPLAYED_ROWS = [0, 1, 499, 999]
REPLAYED_WITNESS_COUNT = 6


def test_catalog_lists_every_suite_scenario_in_three_size_classes():
    assert {entry.name for entry in STATIC_ENTRIES} == set(list_suite_scenarios())
    counts = [entry.variable_count for entry in STATIC_ENTRIES]
    class_sizes = [
        sum(low <= count <= high for count in counts) for low, high in ((12, 20), (25, 40), (60, 200))
    ]
    assert class_sizes == [12, 8, 4]


@pytest.mark.parametrize("entry", STATIC_ENTRIES, ids=lambda entry: entry.name)
def test_shipped_key_and_rows_are_reproduced_by_the_simulator(entry):
    key, rows = load_suite_key(entry.name), load_suite_rows(entry.name)
    assert (len(key.order), len(key.edges)) == (entry.variable_count, entry.edge_count)
    assert (list(rows.columns), len(rows)) == (list(key.order), 1000)
    assert key.notes["suite_version"] == SUITE_VERSION

    process = to_process(entry.name, key.outcomes)
    assert find_scenario_differences(key.notes, process.scenario) == []
    runner = TrialRunner(process, workers=1)
    seeds = draw_seeds(create_random_stream(0, "data"), len(rows))
    replayed_rows = runner.run_table([(seeds[row], {}) for row in REPLAYED_ROWS])
    columns = [process.order.index(name) for name in rows]
    np.testing.assert_allclose(replayed_rows[:, columns], rows.iloc[REPLAYED_ROWS], rtol=1e-9)
    stride = len(list(iterate_witnesses(key))) // REPLAYED_WITNESS_COUNT
    assert replay_witnesses(runner, key, stride)["failed_witnesses"] == []


def test_scored_graphs_are_distinct():
    assert check_distinctness({entry.name: load_suite_key(entry.name) for entry in STATIC_ENTRIES}).is_met


def test_loading_does_not_import_the_simulator():
    script = (
        "import sys, firesim.suite as suite\n"
        "name = suite.list_suite_entries()[0].name\n"
        "suite.load_suite_key(name), suite.load_suite_rows(name)\n"
        "print(*sorted({'numba', 'simpy', 'scipy', 'matplotlib'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_misspelled_name_gets_a_suggestion():
    name = STATIC_ENTRIES[0].name
    with pytest.raises(InputError, match=f"Did you mean '{name}'"):
        load_suite_rows(name + "x")
