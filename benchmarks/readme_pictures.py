"""Draw the README's two images into docs/images: a trial, and a recovered model beside the answer key.

python -m benchmarks.readme_pictures [--truth FILE]
"""

import argparse
import io
import re
from pathlib import Path

from PIL import Image

import analysis
import firesim
from analysis.graph import Graph
from analysis.plots import path_diagram, svg
from analysis.scoring import AnswerKey, score
from analysis.scoring.answer_key import read_key
from firesim.report.trial_map import render_trial_png
from firesim.trial.runner import simulate
from firesim.truth import draw_data, measure_key

IMAGE_DIRECTORY = Path(__file__).resolve().parents[1] / "docs" / "images"
CANDIDATE_SEEDS = range(12)
IMAGE_WIDTH_PX = 1300
ROW_COUNT = 1000
# With the variables that come later, the diagrams would be too large to read.
LAST_VARIABLE = "planned_line"
PANEL_GAP = 28


def draw_trial_image() -> Image.Image:
    """Draw the successful trial with the most plans among CANDIDATE_SEEDS."""
    scenario = firesim.load_scenario("three-fires")
    trials = [firesim.run_trial(scenario, seed).measures for seed in CANDIDATE_SEEDS]
    seed = max(trials, key=lambda trial: (trial["success"], trial["number_of_plans"]))["seed"]
    print(f"trial.png: firesim run three-fires --seed {seed}")
    image = Image.open(io.BytesIO(render_trial_png(simulate(scenario, seed))))
    image.thumbnail((IMAGE_WIDTH_PX, IMAGE_WIDTH_PX), Image.Resampling.LANCZOS)
    return image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE)


def draw_model_comparison(whole_key: AnswerKey) -> str:
    """Draw the key above the graph that `discover` recovers, with the same layout."""
    table = draw_data("benchmark", ROW_COUNT).loc[:, :LAST_VARIABLE]
    key = whole_key.project(table.columns)
    discovery = analysis.discover(table)
    result = score(discovery.graph, key)
    print(f"model.svg: {discovery.algorithm} on {ROW_COUNT:,} trials of benchmark\n{result}")
    truth = Graph(key.graph.nodes, [edge.unweighted for edge in key.graph.edges])
    panels = {
        "The answer key, measured by intervention": path_diagram(truth, layout_of=key.graph),
        f"Recovered from {ROW_COUNT:,} trials by firesim discover": result.to_svg(),
    }
    parts, top, right = [], 0, 0
    for title, diagram in panels.items():
        width, height = map(int, re.findall(r' (?:width|height)="(\d+)"', diagram)[:2])
        inner = re.sub(r' style="[^"]*"', f' y="{top + 26}"', diagram, count=1)
        parts += [svg.draw_text(title, 8, top + 10, 17, "start"), inner]
        top, right = top + 26 + height + PANEL_GAP, max(right, width)
    return svg.build_document(parts, svg.Box(0, 0, right, top - PANEL_GAP), " | ".join(panels))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--truth", help="a file from `firesim truth benchmark`; without it, the key is measured"
    )
    options = parser.parse_args()
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    draw_trial_image().save(IMAGE_DIRECTORY / "trial.png", optimize=True)
    key = read_key(options.truth) if options.truth else measure_key("benchmark")
    (IMAGE_DIRECTORY / "model.svg").write_text(draw_model_comparison(key), encoding="utf-8")


if __name__ == "__main__":
    main()
