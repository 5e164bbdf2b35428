import pytest

from analysis import InputError, find_dependencies
from analysis.dependencies import analyse_recovery, read_structure
from analysis.synthetic import planted_log

STRUCTURE = {
    "recoveries": {"r0": {"changes": ["crew", "plan"], "examine": "the roster"}},
    "failures": {"e1": {"checks": ["crew", "fuel"]}, "e2": {"checks": ["map"]}},
}


def test_recovery_analysis_names_the_shared_state():
    key = [(["r0"], "e1", 0.5), (["e2"], "e1", 0.5), (["r3"], "e2", 0.5)]
    result = find_dependencies(planted_log(key, with_kind=True, traces=200).events)
    related, unrelated, unknown = (analyse_recovery(result.get(p, t), STRUCTURE) for p, t, _ in key)
    assert (related.shared, related.examine) == (("crew",), ("r0: the roster",))
    assert "share no known state" in unrelated.explanation
    assert "has no entry for r3" in unknown.explanation


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("recoveries = [", "planner.toml"),
        ("[recoveries.rm]\nchanges = []", "needs a table 'failures'"),
        ("[failures]\n[recoveries.rm]\nchanges = 'crew'", "recoveries.rm needs a list"),
    ],
)
def test_invalid_structure_is_refused(tmp_path, text, cause):
    (tmp_path / "planner.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_structure(tmp_path / "planner.toml")
