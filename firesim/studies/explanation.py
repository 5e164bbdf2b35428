"""`explain`, which says why a trial failed, and its result as text, JSON and a page."""

import json
import shlex
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from analysis.errors import InputError
from analysis.files import PathLike, format_json, to_json_value, validate_output_paths, write_text
from analysis.text import format_count, format_table
from analysis.validation import validate_integer
from firesim.experiments.conditions import parse_value
from firesim.parallel.dispatch import reuse_workers, validate_workers
from firesim.progress import Progress, show_progress
from firesim.scenario.schema import Scenario
from firesim.studies.cause_search import Cause, CauseSearch, Do, round_value
from firesim.trial.plugins import list_plugin_paths
from firesim.trial.runner import Trial, run_trial, simulate
from firesim.trial.validation import apply_settings, load_scenario

# A failed trial runs to the time limit, and so costs about twice as much as an average one.
DEFAULT_TRIAL_COUNT = 600
OUTPUT_SUFFIXES = (".html", ".json", ".txt")


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`.

    Attributes
    ----------
    trial
        The explained trial.
    causes
        The changes that raise the probability of success significantly, and the faults without which this
        very trial succeeds. The most probable success comes first.
    inconclusive
        The other changes that were confirmed.
    candidate_count, trial_count
        The numbers of changes that were tried, and of whole trials that were run.
    """

    trial: Trial
    causes: list[Cause] = field(default_factory=list)
    inconclusive: list[Cause] = field(default_factory=list)
    candidate_count: int = 0
    trial_count: int = 1

    @property
    def summary(self) -> str:
        trial, measures = self.trial, self.trial.measures
        subject = f"Seed {trial.seed} of {trial.scenario.name}"
        if measures["success"]:
            return f"{subject} succeeded, so there is no failure to explain."
        fire_count = max(len(trial.scenario.fires), sum(row.event == "fire_set" for row in trial.event_rows))
        outcome = (
            f"{subject} failed: {measures['fires_contained']} of "
            f"{format_count(fire_count, 'fire')} contained within "
            f"{trial.scenario.time_limit_h:g} h, {measures['area_burned']:,.0f} ha burned. "
            f"{format_count(self.candidate_count, 'single change')} tried in {self.trial_count:,} trials"
        )
        outcome += "." if self.causes else "; none clearly raises the probability of success."
        for cause in (*self.causes, *self.inconclusive):
            if cause.change.kind == "factor":
                share = cause.baseline.value
                return f"{outcome} With the same factors and other noise, {share:.0%} of trials succeed."
        return outcome

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        return {
            "scenario": self.trial.scenario.name,
            "seed": self.trial.seed,
            "do": self.trial.do,
            "success": self.trial.measures["success"],
            "causes": [cause.to_dict() for cause in self.causes],
            "inconclusive": [cause.to_dict() for cause in self.inconclusive],
            "candidate_count": self.candidate_count,
            "trial_count": self.trial_count,
        }

    def to_html(self) -> str:
        """Render the page that shows each cause's time line beside that of the failed trial."""
        from firesim.report.rendering import render_page
        from firesim.report.replay_timeline import Timeline

        scenario, seed = self.trial.scenario, self.trial.seed
        factual = simulate(scenario, seed, self.trial.do)
        ends = [factual, *(simulate(scenario, seed, cause.example_do) for cause in self.causes)]
        axis_end_min = max(end.end_min for end in ends)
        timelines = [(end, Timeline(end, axis_end_min).build_svg()) for end in ends]
        return render_page(
            "explanation.html",
            explanation=self,
            timelines=timelines,
            header=_TABLE_HEADER,
            format_row=_format_row,
        )

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write the explanation atomically.

        Parameters
        ----------
        path
            The file, whose suffix selects the format: .html, .json or .txt.
        force
            Replace an existing file that firesim did not write.
        """
        validate_output_paths(path, suffixes=OUTPUT_SUFFIXES, force=force)
        match Path(path).suffix.lower():
            case ".html":
                write_text(path, self.to_html())
            case suffix:
                write_text(path, f"{format_json(self.to_dict()) if suffix == '.json' else self}\n")

    def __str__(self) -> str:
        parts = [self.summary]
        for heading, causes in (("Causes", self.causes), ("No clear effect", self.inconclusive)):
            if causes:
                parts.append(f"{heading}\n{format_table(map(_format_row, causes), _TABLE_HEADER)}")
        if self.causes:
            parts.append("\n  ".join(["Replay a success", *(cause.command for cause in self.causes)]))
        return "\n\n".join(parts)

    __repr__ = __str__


_TABLE_HEADER = ("Change", "Was", "P(success) (95 %)", "Unchanged", "p", "With the same noise")


def _format_row(cause: Cause) -> list[str]:
    actual = cause.change.actual
    return [
        f"{cause.change.variable}={cause.change.value}",
        f"{round_value(actual)}",
        "{:.2f} ({:.2f} to {:.2f})".format(*cause.probability),
        f"{cause.baseline.value:.2f}",
        "<0.001" if cause.p_value < 0.001 else f"{cause.p_value:.3f}",
        "succeeds" if cause.twin_succeeds else "fails",
    ]


def explain(
    scenario: Scenario | PathLike,
    seed: int = 0,
    do: Mapping[str, Any] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    trials: int = DEFAULT_TRIAL_COUNT,
    workers: int | None = None,
    out: PathLike | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Explanation:
    """Rank the single changes that would have turned a failed trial into a success.

    A change sets a factor or a stage variable, tries another recovery first, or switches a fault off.

    Parameters
    ----------
    scenario, seed, do
        The trial, as for `run_trial`.
    settings
        Values that replace the scenario's, by dotted key.
    trials
        The approximate budget of trials. More give narrower intervals, and miss fewer causes.
    workers
        The number of processes, by default one for each core. The result does not depend on it.
    out
        A file to write: a page with the time lines (.html), or the result as .json or .txt.
    force
        Replace an existing file that firesim did not write.
    progress
        Called with the numbers of finished and of planned trials.

    Returns
    -------
    Explanation
        The causes, each with its probability of success and the command that replays it.
    """
    validate_output_paths(out, suffixes=OUTPUT_SUFFIXES, force=force)
    validate_workers(workers, None)
    budget = validate_integer("trials", trials, 100, 1_000_000)
    if isinstance(scenario, Scenario):
        source, loaded = None, apply_settings(scenario, settings) if settings else scenario
    else:
        source, loaded = str(scenario), load_scenario(str(scenario), settings)
    trial = run_trial(loaded, seed, do)
    if "noise.later" in trial.do:
        raise InputError("do must not contain noise.later, since explain redraws the later noise itself")
    explanation = Explanation(trial)
    if not trial.measures["success"]:
        with reuse_workers(), show_progress("Trying changes", progress) as update_progress:
            search = CauseSearch(trial, budget, workers, update_progress)
            format_command = partial(_format_command, source, settings or {}, trial.seed)
            explanation = Explanation(trial, *search.run(format_command))
    if out is not None:
        explanation.save(out, force)
    return explanation


def _format_command(source: str | None, settings: Mapping[str, Any], seed: int, do: Do) -> str:
    """Format the command that runs a trial, or the Python call if its scenario has no name or path."""
    if source is None:
        return f"firesim.run_trial(explanation.trial.scenario, seed={seed}, do={do!r})"
    plugin_options = [argument for path in list_plugin_paths() for argument in ("--plugin", path)]
    arguments = ["firesim", *plugin_options, "run", source, "--seed", str(seed)]
    for option, pairs in (("--set", settings), ("--do", do)):
        for name, value in pairs.items():
            is_bare = isinstance(value, str) and parse_value(value) == value
            arguments += [option, f"{name}={value if is_bare else _format_toml_value(to_json_value(value))}"]
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)


def _format_toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_format_toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
