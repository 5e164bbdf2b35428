"""Run the study of one of the two papers."""

from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from analysis.errors import InputError, format_unknown_name
from analysis.files import PathLike, validate_output_paths
from analysis.validation import validate_integer, validate_seed
from firesim.parallel.dispatch import count_usable_cores, reuse_workers, start_workers, validate_workers
from firesim.progress import Progress, show_progress

PAGE_NAME = "report.html"
MAX_TRIALS = 100_000
MIN_TWINS = 20
# More twins would not visibly narrow any interval, so they are run only on request.
MAX_DEFAULT_TWINS = 2000
# A smaller share of the twins would not repay a worker's start.
MIN_TWINS_PER_WORKER = 10


class StudySpec(NamedTuple):
    """A study's package, which has the modules `experiment` and `report`, and its numbers of trials."""

    package: str
    default_trial_count: int
    min_trial_count: int
    twins_per_trial: int


STUDIES = {
    "path-analysis": StudySpec("firesim.studies.path_analysis", 343, 50, 2),
    "dependencies": StudySpec("firesim.studies.dependencies", 102, 20, 4),
}


def run_study(
    name: str,
    out: PathLike | None = None,
    *,
    trials: int | None = None,
    seed: int = 0,
    twins: int | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Replicate a paper's experiment, and test its conclusion on counterfactual twins.

    Parameters
    ----------
    name
        `path-analysis` or `dependencies`.
    out
        The directory in which to write `report.html`. By default no page is written.
    trials
        The number of trials to analyse. The default is the paper's: 343, or 102.
    seed
        The seed of the study. The result does not depend on `workers`.
    twins
        The number of fresh seeds for the twins. The default is 2 for each trial, or 4, up to 2,000.
    workers
        The number of processes. The default is one for each core.
    progress
        Called with the steps done and their total. By default a terminal or notebook shows a bar.
    force
        Replace a `report.html` that firesim did not write, or that was edited since.

    Returns
    -------
    dict
        Every figure, model and finding, as `firesim study --json` prints them.
    """
    if name not in STUDIES:
        raise InputError(format_unknown_name("study", name, STUDIES))
    study = STUDIES[name]
    trials = study.default_trial_count if trials is None else trials
    trials = validate_integer("trials", trials, study.min_trial_count, MAX_TRIALS)
    twins = min(study.twins_per_trial * trials, MAX_DEFAULT_TWINS) if twins is None else twins
    twins = validate_integer("twins", twins, MIN_TWINS, MAX_TRIALS)
    seed = validate_seed(seed)
    validate_workers(workers, None)
    page_path = None if out is None else Path(out).expanduser() / PAGE_NAME
    validate_output_paths(page_path, force=force)

    with reuse_workers(), show_progress(f"Study {name}", progress) as update:
        # The imports take seconds, so they follow the validation and overlap with the workers' own.
        process_count = min(workers or count_usable_cores(), twins // MIN_TWINS_PER_WORKER)
        start_workers(process_count, f"{study.package}.experiment")
        report = import_module(f"{study.package}.report")
        from firesim.report.rendering import to_document
        from firesim.studies.base import StudyOptions
        from firesim.version import get_simulator_version

        options = StudyOptions(trials, twins, seed, workers, update)
        result = import_module(f"{study.package}.experiment").run_experiment(options)
    run = {"study": name, "seed": seed, "simulator": get_simulator_version(), "twins": twins}
    findings = report.describe_findings(result) | {"scorecard": str(result.scorecard)}
    document = run | to_document(result) | {"findings": findings}
    if page_path:
        report.write_report(page_path, result, run=run, findings=findings)
        document["page"] = str(page_path)
    return document
