"""SVG primitives for diagrams and maps: escaped text, text metrics, shapes and the document element.

The markup has no ids, style sheets or scripts, so any number of documents can be inlined in one page.
"""

import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

INK, MUTED, RULE = "#1d2733", "#5b6675", "#dde2e8"
# Hues of the Okabe-Ito palette, which is safe for colour blindness, darkened for contrast as text on white.
BLUE, VERMILION, GREEN, PURPLE, OCHRE = "#0b69a8", "#c4500a", "#00805e", "#a8508a", "#9a7400"

POINTS_PER_INCH = 72
# Text is laid out for Arial. The one font that every installation has, Matplotlib's, is this much wider.
DEJAVU_TO_ARIAL_WIDTH_RATIO = 1.12
LINE_HEIGHT_EM = 1.25
MIN_SCALE = 0.72

# Arial, Helvetica and Liberation Sans share these widths.
WIDTHS_EM = {
    0.23: "'ijl",
    0.28: " !,./:;I[\\]ft|",
    0.39: '()-`r{}"*',
    0.50: "^Jcksvxyz",
    0.56: "#$0123456789?L_abdeghnopqu",
    0.61: "+<=>~FTZ−ß",
    0.67: "&ABEKPSVXY",
    0.73: "CDHNRUw",
    0.84: "GOQMm",
    1.02: "%W@…—→←",
}


class Box(NamedTuple):
    """An axis-aligned rectangle, with y pointing down."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def from_centre(cls, x: float, y: float, width: float, height: float) -> Box:
        return cls(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    @classmethod
    def from_boxes(cls, boxes: Iterable[Box]) -> Box:
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    @property
    def x(self) -> float:
        return (self.left + self.right) / 2

    @property
    def y(self) -> float:
        return (self.top + self.bottom) / 2

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def expand(self, margin: float) -> Box:
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def overlaps(self, other: Box) -> bool:
        is_disjoint_in_x = self.right <= other.left or other.right <= self.left
        return not (is_disjoint_in_x or self.bottom <= other.top or other.bottom <= self.top)


def replace_invalid_characters(text: str) -> str:
    """Replace the characters that XML forbids with U+FFFD."""
    return re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def escape(text: str) -> str:
    """Escape `text` for XML and HTML."""
    return html.escape(replace_invalid_characters(text))


@cache
def _get_width_em(character: str) -> float:
    if unicodedata.combining(character):
        return 0.0
    if unicodedata.east_asian_width(character) in "WF":
        return 1.25 if unicodedata.category(character) == "So" else 1.0
    base = unicodedata.normalize("NFD", character)[0]
    return next((width for width, letters in WIDTHS_EM.items() if base in letters), 0.8)


def measure_text(text: str, size: float) -> float:
    return size * sum(map(_get_width_em, text))


def wrap_text(
    text: str, size: float, width: float, max_lines: int = 4, overflow_ratio: float = 1.4
) -> list[str]:
    """Wrap `text` to `width`, splitting only the words that are wider than `overflow_ratio` times `width`.

    Text of more than `max_lines` lines is elided in the middle.
    """
    lines = [""]
    for word in re.findall(r"[^ _/]+[ _/]*|[ _/]+", " ".join(text.split())):
        for piece in [word] if measure_text(word, size) <= overflow_ratio * width else word:
            if lines[-1] and measure_text((lines[-1] + piece).rstrip(), size) > width:
                lines.append("")
            lines[-1] += piece
    if len(lines) > max_lines:
        # Long names often differ only at the end.
        lines[max_lines - 1 :] = ["…" + "".join(lines[-2:])[1 - max(2, len(lines[-2])) :]]
    return [line.strip() for line in lines]


def measure_lines(lines: Sequence[str], size: float) -> tuple[float, float]:
    return max((measure_text(line, size) for line in lines), default=0), len(lines) * size * LINE_HEIGHT_EM


def build_element(tag: str, content: str = "", **attributes: str | float | None) -> str:
    """Build an element around the markup `content`. Attribute values are escaped; `_` in a name is `-`."""
    attribute_text = "".join(
        f' {name.replace("_", "-")}="{escape(value) if isinstance(value, str) else f"{round(value, 1):g}"}"'
        for name, value in attributes.items()
        if value is not None
    )
    return f"<{tag}{attribute_text}>{content}</{tag}>" if content else f"<{tag}{attribute_text}/>"


def draw_text(
    lines: str | Sequence[str], x: float, y: float, size: float, anchor: str = "middle", fill: str = INK
) -> str:
    """Draw one or more lines of text, vertically centred on `y`."""
    lines = [lines] if isinstance(lines, str) else lines
    step = size * LINE_HEIGHT_EM
    first_baseline = y - step * (len(lines) - 1) / 2 + 0.35 * size
    return "".join(
        build_element(
            "text",
            escape(line),
            x=x,
            y=first_baseline + i * step,
            font_size=size,
            text_anchor=anchor,
            fill=fill,
        )
        for i, line in enumerate(lines)
    )


def draw_rectangle(box: Box, **attributes: str | float | None) -> str:
    return build_element("rect", "", x=box.left, y=box.top, width=box.width, height=box.height, **attributes)


def draw_line(
    x1: float, y1: float, x2: float, y2: float, stroke: str, width: float = 1, dashes: str | None = None
) -> str:
    return build_element(
        "line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, stroke_width=width, stroke_dasharray=dashes
    )


def add_tooltip(markup: str, text: str) -> str:
    return build_element("g", build_element("title", escape(text)) + markup)


def draw_legend(entries: Sequence[tuple[str, str]], left: float, top: float, width: float) -> tuple[str, Box]:
    """Draw (swatch, text) entries in rows and return their bounds. A swatch spans (0, 0) to (26, 0)."""
    parts, boxes = [], [Box(left, top, left, top)]
    x, y = left, top + 10
    for swatch, text in entries:
        entry_width = 32 + measure_text(text, 12)
        if x > left and x + entry_width > left + width:
            x, y = left, y + 20
        parts.append(build_element("g", swatch, transform=f"translate({x:.1f} {y:.1f})"))
        parts.append(draw_text(text, x + 32, y, 12, "start", MUTED))
        boxes.append(Box(x, y - 10, x + entry_width, y + 10))
        x += entry_width + 18
    return "".join(parts), Box.from_boxes(boxes)


def build_document(parts: Iterable[str], extent: Box, description: str, margin: float = 8) -> str:
    """Build an SVG document of `parts`. In a narrow container it shrinks to no less than MIN_SCALE."""
    frame = extent.expand(margin)
    width, height = round(frame.width), round(frame.height)
    return build_element(
        "svg",
        draw_rectangle(frame, fill="#fff") + "".join(parts),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"{frame.left:.1f} {frame.top:.1f} {width} {height}",
        width=width,
        height=height,
        role="img",
        aria_label=description,
        font_family="Arial, Helvetica, 'Liberation Sans', sans-serif",
        style=f"max-width:100%;min-width:{round(width * MIN_SCALE)}px;height:auto",
    )
