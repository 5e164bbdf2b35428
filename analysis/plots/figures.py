"""Matplotlib output: the shared style, figures as SVG, PDF or PNG, and diagrams converted to figures."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import matplotlib
from matplotlib import patches
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.path import Path as MatplotlibPath
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from analysis.files import PathLike, open_atomic, validate_output_paths
from analysis.plots import svg
from analysis.plots.svg import DEJAVU_TO_ARIAL_WIDTH_RATIO, POINTS_PER_INCH

FIGURE_SUFFIXES = (".svg", ".pdf", ".png")
PNG_DPI = 216
MAX_PNG_SIDE_PX = 8000
ARIAL_METRIC_FONTS = ("Arial", "Liberation Sans", "Helvetica")
# Matplotlib ships DejaVu Sans. The others supply East Asian glyphs where they are installed.
FALLBACK_FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Microsoft YaHei", "Arial Unicode MS")
TOOLTIP_ID_PREFIX = "tooltip:"
STYLE = {
    "font.size": 12,
    "text.parse_math": False,
    "text.color": svg.INK,
    "lines.solid_capstyle": "butt",
    "axes.axisbelow": True,
    "axes.edgecolor": svg.MUTED,
    "axes.labelcolor": svg.INK,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": svg.RULE,
    "grid.linewidth": 1,
    "xtick.color": svg.MUTED,
    "ytick.color": svg.MUTED,
    "xtick.labelsize": 11,
    "ytick.labelsize": 11,
    "ytick.left": False,
    "ytick.major.pad": 2,
    "legend.frameon": False,
    "legend.labelcolor": svg.MUTED,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.2,
    "legend.columnspacing": 1.2,
    "svg.fonttype": "none",
    "svg.hashsalt": "firesim",
    "pdf.fonttype": 42,
}
PATH_CODES = {"M": MatplotlibPath.MOVETO, "L": MatplotlibPath.LINETO, "C": MatplotlibPath.CURVE4}


@cache
def _get_font_families() -> list[str]:
    installed = set(fontManager.get_font_names())
    preferred = [name for name in ARIAL_METRIC_FONTS if name in installed][:1]
    return preferred + [name for name in FALLBACK_FONTS if name in installed]


def get_font_width_ratio() -> float:
    """Return the width of text in a figure's font, relative to `svg.measure_text`."""
    return 1 if _get_font_families()[0] in ARIAL_METRIC_FONTS else DEJAVU_TO_ARIAL_WIDTH_RATIO


def set_tooltip(artist: Artist, text: str) -> None:
    """Give `artist` a tooltip in SVG output."""
    artist.set_gid(TOOLTIP_ID_PREFIX + text)


@cache
def _get_style() -> Any:
    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    return defaults | STYLE | {"font.family": _get_font_families()}


@contextmanager
def use_style() -> Iterator[None]:
    """Apply the project's Matplotlib settings in place of the user's. Text is never parsed as mathtext."""
    with matplotlib.rc_context(_get_style()):
        yield


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Return `figure` as svg, pdf or png. The bytes hold no date, so equal figures give equal files."""
    metadata = {"svg": dict.fromkeys(("Date", "Creator", "Format", "Type")), "pdf": {"CreationDate": None}}
    dpi = min(PNG_DPI, MAX_PNG_SIDE_PX / max(figure.get_size_inches()))
    buffer = io.BytesIO()
    with use_style(), warnings.catch_warnings():
        if file_format == "svg":
            # SVG holds text as text, so the viewer's fonts supply the glyphs.
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=file_format, dpi=dpi, metadata=metadata.get(file_format))
    content = buffer.getvalue()
    return _make_inlinable(content.decode(), figure).encode() if file_format == "svg" else content


def _make_inlinable(markup: str, figure: Figure) -> str:
    """Remove the prolog, style sheet and group ids, which would leak into a page, and add the tooltips."""
    body = markup[markup.index("</defs>") + len("</defs>") : markup.rindex("</svg>")]
    body = re.sub(rf'<g id="{TOOLTIP_ID_PREFIX}([^"]*)">', r"<g><title>\1</title>", body)
    body = re.sub(r'<g id="[^"]*"', "<g", body).replace(' xlink:href="#', ' href="#')
    # The font list of the document element does not depend on this machine.
    body = re.sub(r'(<text style="[^"]*?)font-family: [^;"]*;?', r"\1", body)
    width, height = figure.get_size_inches() * POINTS_PER_INCH
    body = svg.replace_invalid_characters(re.sub(r"\n\s*", " ", body))
    return svg.build_document([body], svg.Box(0, 0, width, height), str(figure.get_label()), margin=0)


def save_figure(figure: Figure, path: PathLike, *, force: bool = False) -> None:
    """Write a figure atomically.

    Parameters
    ----------
    figure
        A chart, or a diagram from `convert_to_figure`.
    path
        The file, whose suffix selects the format: .svg, .pdf or .png.
    force
        Replace an existing file that firesim did not write.
    """
    validate_output_paths(path, suffixes=FIGURE_SUFFIXES, force=force)
    content = render_figure(figure, Path(path).suffix.lower()[1:])
    with open_atomic(path) as file:
        file.write(content)


def convert_to_figure(diagram: str) -> Figure:
    """Redraw the SVG of `path_diagram` as a Matplotlib figure, which can be saved as PDF or PNG."""
    root = ElementTree.fromstring(diagram)
    left, top, width, height = map(float, root.attrib["viewBox"].split())

    def add_children(parent: ElementTree.Element, x_offset: float, y_offset: float) -> None:
        transform = Affine2D().translate(x_offset, y_offset).scale(1 / width, -1 / height).translate(0, 1)
        common: Any = {"transform": transform + figure.transFigure, "zorder": 1}
        for element in parent:
            tag = element.tag.rpartition("}")[2]
            if tag == "g":
                dx, dy = _parse_numbers(element.get("transform", "0 0"))
                add_children(element, x_offset + dx, y_offset + dy)
            elif tag == "text":
                x, y, size = (float(element.attrib[name]) for name in ("x", "y", "font-size"))
                alignment = "center" if element.get("text-anchor") == "middle" else "left"
                style: Any = {
                    "size": size / get_font_width_ratio(),
                    "color": element.get("fill"),
                    "ha": alignment,
                }
                figure.add_artist(Text(x, y, element.text or "", **style, **common))
            elif tag != "title":
                figure.add_artist(_build_patch(tag, element.attrib, common))

    with use_style():
        figure = Figure((width / POINTS_PER_INCH, height / POINTS_PER_INCH))
        add_children(root, -left, -top)
    return figure


def _parse_numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"-?[\d.]+", text)]


def _build_patch(tag: str, attributes: dict[str, str], common: dict[str, Any]) -> patches.Patch:
    def get_numbers(names: str) -> list[float]:
        return [float(attributes.get(name, 0)) for name in names.split()]

    line_width = float(attributes.get("stroke-width", 1))
    dashes = [length / line_width for length in _parse_numbers(attributes.get("stroke-dasharray", ""))]
    style: Any = common | {
        "facecolor": attributes.get("fill", "none"),
        "edgecolor": attributes.get("stroke", "none"),
        "linewidth": line_width,
        "linestyle": (0, dashes) if dashes else "solid",
    }
    match tag:
        case "rect":
            x, y, width, height, radius = get_numbers("x y width height rx")
            return patches.FancyBboxPatch(
                (x, y), width, height, f"round,pad=0,rounding_size={radius}", **style
            )
        case "circle" | "ellipse":
            x, y, x_radius, y_radius = get_numbers("cx cy r r" if tag == "circle" else "cx cy rx ry")
            return patches.Ellipse((x, y), 2 * x_radius, 2 * y_radius, **style)
        case "line":
            commands = "M{},{}L{},{}".format(*get_numbers("x1 y1 x2 y2"))
        case "polygon":
            commands = "M" + attributes["points"].replace(" ", "L")
        case _:
            commands = attributes["d"]
    vertices, codes = [], []
    for command, points in re.findall(r"([MLC])([^MLC]+)", commands):
        vertices += [_parse_numbers(point) for point in points.split()]
        codes += [PATH_CODES[command]] * len(points.split())
    return patches.PathPatch(MatplotlibPath(vertices, codes), **style)
