"""The parser of lavaan's model syntax. Expressions become postfix steps, and are never executed as code."""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from analysis.base import GraphResult
from analysis.errors import InputError
from analysis.graph import Graph, read_graph, to_graph
from analysis.graph.syntax import format_lavaan_name, restore_lavaan_names, unescape_name
from analysis.tables import read_text

MAX_CHARACTER_COUNT = 500_000
MAX_TERM_COUNT = 20_000
MAX_NESTING_DEPTH = 50

# The modifier that frees a parameter which would be fixed by default.
FREE = "NA"
# The name of the variable that is always 1. An intercept is a path from it.
CONSTANT = ""

TILDES = "~˜∼"
GRAPH_SUFFIXES = (".json", ".csv", ".dot", ".gv", ".graphml", ".gml", ".npy")
TOKEN_PATTERN = re.compile(
    r"""[^\S\n]*+(?:
        (?P<skip>[#!][^\n]*|\Z)
      | (?P<end>[\n;]|\\n)
      | (?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)
      | (?P<name>[^\W\d][\w.]*)
      | (?P<quoted>`([^`\\\n]|\\.)+`)
      | (?P<symbol>~\*~|=[ \t]*~|<~|<-|~~|:=|==|.))""",
    re.VERBOSE,
)
UNSUPPORTED_SYMBOLS = {
    "<~": "composites (<~) are not supported",
    "~*~": "scaling factors (~*~) are not supported",
    "|": "thresholds (|) are not supported",
    "==": "constraints (==) are not supported. To make two parameters equal, give them one label",
    "<": "inequality constraints (<) are not supported",
    ">": "inequality constraints (>) are not supported",
    ":": "interactions and level or group blocks (:) are not supported. Add a product as a column of its own",
    "<-": "this is R code. Pass only the text between the quotes",
}
CONTINUATION_SYMBOLS = {"+", "-", "*", "/", "^", ",", "(", "~", "~~", "=~", ":="}
BINARY_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    # Unlike np.abs, this keeps the imaginary part that complex-step differentiation needs.
    "abs": lambda value: value * np.sign(np.real(value)),
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
}

type ModelSource = str | Path | Graph | GraphResult
# A label, FREE or a fixed value.
type Modifier = str | float


class Term(NamedTuple):
    """One parameter of a formula. `modifiers` is empty, or has one entry for all groups or one for each."""

    left: str
    operator: str
    right: str
    modifiers: tuple[Modifier, ...] = ()

    def __str__(self) -> str:
        return f"{self.left} ~ 1" if self.operator == "~1" else f"{self.left} {self.operator} {self.right}"


class Expression(NamedTuple):
    """The right side of `:=`, as text and as postfix steps."""

    text: str
    steps: list[tuple[str, Any]]

    @property
    def labels(self) -> list[str]:
        return [item for kind, item in self.steps if kind == "label"]

    def evaluate(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        stack: list[Any] = []
        for kind, item in self.steps:
            if kind == "binary":
                right = stack.pop()
                stack[-1] = item(stack[-1], right)
            elif kind == "function":
                stack[-1] = item(stack[-1])
            else:
                stack.append(values[item] if kind == "label" else np.float64(item))
        return stack[0]


class Formulas(NamedTuple):
    """A parsed model. Each definition follows those that it uses."""

    terms: list[Term]
    definitions: dict[str, Expression]

    @property
    def names(self) -> list[str]:
        return list({name: None for left, _, right, _ in self.terms for name in (left, right) if name})

    @property
    def factors(self) -> list[str]:
        return list({term.left: None for term in self.terms if term.operator == "=~"})


class Token(NamedTuple):
    kind: str
    text: str
    line_number: int


class TokenStream:
    """A cursor over the tokens of one statement."""

    def __init__(self, tokens: list[Token], lines: list[str]) -> None:
        # The padding keeps a lookahead within the list.
        self.tokens = tokens + [Token("end", "", tokens[-1].line_number)] * 3
        self.lines = lines
        self.index = 0

    def peek_token(self, offset: int = 0) -> Token:
        return self.tokens[self.index + offset]

    def has_symbol(self, *symbols: str, offset: int = 0) -> bool:
        token = self.tokens[self.index + offset]
        return token.text in symbols and token.kind == "symbol"

    def accept_symbol(self, *symbols: str) -> str | None:
        kind, text, _ = self.tokens[self.index]
        if kind != "symbol" or text not in symbols:
            return None
        self.index += 1
        return text

    def expect_symbol(self, *symbols: str) -> str:
        return self.accept_symbol(*symbols) or self.raise_unexpected(" or ".join(symbols))

    def expect_token(self, kind: str, description: str) -> str:
        token = self.tokens[self.index]
        if token.kind != kind and (kind, token.kind) != ("name", "quoted"):
            self.raise_unexpected(description)
        self.index += 1
        return token.text

    def raise_unexpected(self, expected: str) -> NoReturn:
        token = self.peek_token()
        if token.kind == "end":
            self.raise_error(f"expected {expected} before the end")
        self.raise_error(
            f"expected {expected}, got {token.text!r}. Put a name with spaces or symbols in `backticks`"
        )

    def raise_error(self, cause: str) -> NoReturn:
        number = self.peek_token().line_number
        raise InputError(f"line {number} of the model, {self.lines[number - 1].strip()[:80]!r}: {cause}")


def load_model_text(source: ModelSource, encoding: str | None = None) -> str:
    """Return the syntax of a model that is given as text, a file, a graph or a result."""
    if isinstance(source, str) and "\n" in source:
        return source
    if isinstance(source, str | Path) and (isinstance(source, Path) or os.path.isfile(source)):
        if Path(source).suffix.lower() in GRAPH_SUFFIXES:
            return read_graph(source).to_lavaan()
        text = read_text(source, encoding=encoding)
        try:
            return text if any(tilde in text for tilde in TILDES) else read_graph(source).to_lavaan()
        except InputError as error:
            raise InputError(
                f"the model has no formula, such as y ~ x, and is not a graph: {error}"
            ) from None
    if not isinstance(source, str):
        return (source if isinstance(source, GraphResult) else to_graph(source)).to_lavaan()
    if not any(tilde in source for tilde in TILDES):
        raise InputError(f"the model {source!r:.80} is neither a file nor a formula such as 'y ~ x'")
    return source


def parse_model(text: str) -> Formulas:
    """Parse model syntax. An error names the line and the unsupported or unexpected token."""
    terms: list[Term] = []
    definitions: dict[str, Expression] = {}
    for stream in _split_statements(text):
        lefts = [stream.expect_token("name", "a name")]
        if stream.accept_symbol(":="):
            if lefts[0] in definitions:
                stream.raise_error(f"{lefts[0]!r} is defined twice")
            definitions[lefts[0]] = _parse_expression(stream)
        else:
            while stream.accept_symbol("+"):
                lefts.append(stream.expect_token("name", "a name"))
            operator = stream.expect_symbol("~", "~~", "=~")
            rights = [_parse_right_side(stream, operator)]
            while stream.accept_symbol("+"):
                rights.append(_parse_right_side(stream, operator))
            if len(terms) + len(lefts) * len(rights) > MAX_TERM_COUNT:
                stream.raise_error(f"the model has more terms than the limit of {MAX_TERM_COUNT:,}")
            terms += [Term(left, *right) for left in lefts for right in rights]
        stream.expect_token("end", "+ or the end of the line")
    if not terms:
        raise InputError("the model has no formula, such as y ~ x")
    return Formulas(terms, _sort_definitions(definitions, terms) if definitions else {})


def _split_statements(text: str) -> Iterator[TokenStream]:
    """Tokenize `text`. A statement continues after a trailing operator, or on a line that starts with +."""
    if len(text) > MAX_CHARACTER_COUNT:
        raise InputError(f"the model is longer than the limit of {MAX_CHARACTER_COUNT:,} characters")
    if not text.isascii():
        # Text that is pasted from a typeset document has look-alikes of the tilde and the minus sign.
        replacements = {"˜": "~", "∼": "~", "−": "-"}
        text = re.sub(r"`[^`\n]*`|#.*|[˜∼−]", lambda match: replacements.get(match[0], match[0]), text)
        text = unicodedata.normalize("NFC", text).removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = restore_lavaan_names(text) if "#" in text else text
    lines = text.split("\n")
    statements: list[list[Token]] = []
    line_number, is_open = 1, False
    for match in TOKEN_PATTERN.finditer(text):
        kind = str(match.lastgroup)
        word = match[kind]
        if kind == "end":
            line_number += word == "\n"
            if is_open:
                last = statements[-1][-1]
                is_open = last.kind == "symbol" and last.text in CONTINUATION_SYMBOLS
        elif kind != "skip":
            if not is_open and not (word == "+" and statements):
                statements.append([])
            is_open = True
            if kind == "quoted":
                word = unescape_name(word[1:-1])
            elif kind == "symbol":
                word = "".join(word.split())
            statements[-1].append(Token(kind, word, line_number))
            if kind == "symbol" and word in UNSUPPORTED_SYMBOLS:
                TokenStream(statements[-1][-1:], lines).raise_error(UNSUPPORTED_SYMBOLS[word])
    return (TokenStream(tokens, lines) for tokens in statements)


def _parse_right_side(stream: TokenStream, operator: str) -> tuple[str, str, tuple[Modifier, ...]]:
    modifiers: list[Modifier] = []
    first = stream.peek_token()
    if first.kind == "name" and not stream.has_symbol("(", "*", offset=1):
        return operator, stream.expect_token("name", "a name"), ()
    if first.kind == "name" and stream.has_symbol("(", offset=1):
        if first.text != "c":
            stream.raise_error(f"{first.text}() is not supported. Put a name with brackets in `backticks`")
        stream.index += 2
        modifiers = [_parse_modifier(stream)]
        while stream.expect_symbol(",", ")") == ",":
            modifiers.append(_parse_modifier(stream))
        stream.expect_symbol("*")
    elif stream.has_symbol("-", "(") or stream.has_symbol("*", offset=1):
        modifiers = [_parse_modifier(stream)]
        stream.expect_symbol("*")
    if operator == "~" and stream.peek_token()[:2] == ("number", "1"):
        stream.index += 1
        return "~1", CONSTANT, tuple(modifiers)
    return operator, stream.expect_token("name", "a name"), tuple(modifiers)


def _parse_modifier(stream: TokenStream) -> Modifier:
    if stream.peek_token().kind in ("name", "quoted"):
        return stream.expect_token("name", "a label")
    is_bracketed = stream.accept_symbol("(")
    sign = -1 if stream.accept_symbol("-") else 1
    value = sign * float(stream.expect_token("number", "a number"))
    if not math.isfinite(value):
        stream.raise_error("the fixed value is too large")
    if is_bracketed:
        stream.expect_symbol(")")
    return value


def _parse_expression(stream: TokenStream) -> Expression:
    """Parse with R's precedence: right-associative `^`, then signs, then `*` and `/`, then `+` and `-`."""
    steps: list[tuple[str, Any]] = []

    def parse_chain(symbols: str, parse_operand: Callable[[int], None], depth: int) -> None:
        parse_operand(depth)
        while symbol := stream.accept_symbol(*symbols):
            parse_operand(depth)
            steps.append(("binary", BINARY_OPERATORS[symbol]))

    def parse_sum(depth: int) -> None:
        parse_chain("+-", lambda depth: parse_chain("*/", parse_power, depth), depth)

    def parse_power(depth: int) -> None:
        if depth > MAX_NESTING_DEPTH:
            stream.raise_error(f"the expression is nested beyond the limit of {MAX_NESTING_DEPTH} levels")
        if sign := stream.accept_symbol("+", "-"):
            parse_power(depth + 1)
            steps.append(("function", np.negative if sign == "-" else np.positive))
            return
        parse_atom(depth)
        if stream.accept_symbol("^"):
            parse_power(depth + 1)
            steps.append(("binary", np.power))

    def parse_atom(depth: int) -> None:
        if stream.peek_token().kind == "number":
            steps.append(("number", float(stream.expect_token("number", "a number"))))
        elif stream.accept_symbol("("):
            parse_sum(depth + 1)
            stream.expect_symbol(")")
        else:
            name = stream.expect_token("name", "a label or a number")
            if not stream.has_symbol("("):
                steps.append(("label", name))
                return
            if name not in FUNCTIONS:
                stream.raise_error(f"{name}() is not supported. The functions are {', '.join(FUNCTIONS)}")
            parse_atom(depth)
            steps.append(("function", FUNCTIONS[name]))

    start = stream.index
    parse_sum(0)
    tokens = stream.tokens[start : stream.index]
    words = [format_lavaan_name(text) if kind in ("name", "quoted") else text for kind, text, _ in tokens]
    return Expression("".join(words), steps)


def _sort_definitions(definitions: dict[str, Expression], terms: list[Term]) -> dict[str, Expression]:
    labels = {modifier for term in terms for modifier in term.modifiers} - {FREE}
    for name, expression in definitions.items():
        if name in labels:
            raise InputError(f"{name!r} is both a label and defined by :=")
        for label in expression.labels:
            if label not in labels and label not in definitions:
                raise InputError(
                    f"{name} := uses {label!r}, which is not a label. Label a path as in y ~ {label}*x"
                )
    dependencies = {
        name: [label for label in expression.labels if label in definitions]
        for name, expression in definitions.items()
    }
    try:
        return {name: definitions[name] for name in TopologicalSorter(dependencies).static_order()}
    except CycleError as error:
        raise InputError(f"the definitions are circular: {' -> '.join(error.args[1])}") from None
