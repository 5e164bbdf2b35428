import pytest

from analysis.dependencies import find_dependencies
from analysis.errors import InputError
from analysis.scoring import score_dependencies
from analysis.synthetic import planted_log

MORE, LESS = [[18, 62], [20, 314]], [[1, 99], [100, 300]]


def build_claims(*entries):
    return [
        {"precursor": names.split()[:-1], "target": names.split()[-1], "table": table}
        for names, table in entries
    ]


def test_a_planted_dependency_is_found_without_false_positives():
    log = planted_log(traces=400)
    result = score_dependencies(find_dependencies(log.events), log).to_dict()["planted"]
    assert (result["precision"], result["recall"]) == (1, 1)


def test_an_association_is_not_a_cause():
    found = build_claims(("ip rm ner", MORE), ("sa ip", MORE), ("ip ip", MORE))
    key = {
        "causal": build_claims(("rm ner", MORE), ("rp vit", LESS)),
        "associated": found,
        "forced": {"rm": 90, "sa": 90, "rp": 90},
    }
    result = score_dependencies({"dependencies": found}, {"dependencies": key}).to_dict()
    assert (result["associated"]["precision"], result["associated"]["recall"]) == (1, 1)
    assert (result["causal"]["precision"], result["causal"]["recall"]) == (0.5, 0.5)
    assert result["causal"]["added"] == [{"precursor": ["sa"], "target": "ip", "more_likely": True}]


def test_a_claim_with_the_opposite_direction_is_an_error():
    key = {"dependencies": {"causal": build_claims(("rm ner", MORE)), "associated": []}}
    assert (
        score_dependencies({"dependencies": build_claims(("rm ner", LESS))}, key).to_dict()["causal"][
            "recall"
        ]
        == 0
    )


def test_a_malformed_entry_is_named():
    with pytest.raises(InputError, match="dependency 1 of the answer"):
        score_dependencies({"dependencies": [{"precursor": "rm"}]}, {"dependencies": []})


def test_a_claim_is_false_only_where_the_key_had_the_power_to_refute_it():
    found = build_claims(
        ("rm ner", MORE), ("sa ip", MORE), ("sa ner", MORE), ("rp vit", MORE), ("rm ip", LESS)
    )
    key = {
        "causal": build_claims(("rm ner", MORE), ("rm ip", MORE)),
        "associated": [],
        "absent": [{"precursor": ["sa"], "target": "ip"}],
        "undetermined": [{"precursor": ["rp"], "target": "vit"}],
    }
    result = score_dependencies({"dependencies": found}, {"dependencies": key}).to_dict()["causal"]
    targets = {name: [claim["target"] for claim in result[name]] for name in ("added", "not_scored")}
    assert targets == {"added": ["ip", "ip"], "not_scored": ["vit", "ner"]}
    assert (result["precision"], result["recall"]) == (1 / 3, 1 / 2)
