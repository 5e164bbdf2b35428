import math

import pytest

from analysis import InputError
from analysis.paths.parser import FREE, Term, parse_model


@pytest.mark.parametrize(
    "text",
    [
        "y ~ a + b\nz ~ a + b",
        "\ufeff# größe\r\ny~a+b ! why\r\rz ∼ a+b;",
        "y + z ~ a +\n\n  b",
        "y + z ~\n a\n + b",
        r"`y` ~ a + b\nz ~ a + b",
    ],
)
def test_equivalent_syntax_gives_the_same_terms(text):
    assert parse_model(text).terms == [Term(left, "~", right) for left in "yz" for right in "ab"]


def test_modifiers_are_parsed():
    terms = parse_model("y ~ b*x.1 + -.5*`a #b; ~` + (−2e1)*v + c(1, NA, k)*w").terms
    assert [(term.right, term.modifiers) for term in terms] == [
        ("x.1", ("b",)),
        ("a #b; ~", (-0.5,)),
        ("v", (-20.0,)),
        ("w", (1.0, FREE, "k")),
    ]


def test_loadings_and_intercepts_are_parsed():
    terms = parse_model("f =~ a +\n b; f ~ 1 + x; a ~ 0*1").terms
    assert [str(term) for term in terms] == ["f =~ a", "f =~ b", "f ~ 1", "f ~ x", "a ~ 1"]
    assert terms[-1].modifiers == (0.0,)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-a^2", -9),
        ("2^a^2", 512),
        ("2^-a", 1 / 8),
        ("12 / a / 2 - 1 - a", -2),
        ("1 + a * (a - 1)", 7),
        ("sqrt(abs(-a))^2 * exp(1)", 3 * math.e),
        ("+".join("a" * 5000), 15_000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_operator_precedence_matches_r(text, value):
    assert parse_model(f"y ~ a*x; d := {text}").definitions["d"].evaluate({"a": 3.0}) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x\nf <~ a", "line 2.*composites"),
        ("y ~ 2", "expected a name, got '2'"),
        ("y | t1", "thresholds"),
        ("y ~ x:z", "interactions"),
        ("y ~ a*x + b*z; a == b", "constraints"),
        ("y ~ start(1)*x", r"start\(\) is not supported"),
        ("y ~ wind speed", "backticks"),
        ("y ~ x - z", "got '-'"),
        ("y = x", "expected ~ or ~~"),
        ("y ~ x +", "expected a name before the end"),
        ("y ~ 1e999*x", "too large"),
        ("# nothing", "no formula"),
        ("y ~ x; d := x", "'x', which is not a label"),
        ("y ~ a*x; d := e; e := d", "circular"),
        ("y ~ a*x; a := 2", "both a label and defined"),
        ("y ~ a*x; d := print(a)", r"print\(\) is not supported"),
        ("y ~ a*x; d := " + "(" * 5000 + "a" + ")" * 5000, "limit of 50 levels"),
        ("y ~ a*x; d := " + "-" * 5000 + "a", "limit of 50 levels"),
        ("+".join("y" * 999) + "~" + "+".join("x" * 999), "limit of 20,000"),
    ],
    ids=lambda value: value[:25],
)
def test_unsupported_syntax_is_named(text, message):
    with pytest.raises(InputError, match=message):
        parse_model(text)
