"""Whether stored work (a data set, an answer key or a cached table) is valid for a scenario today.

A scenario is identified by its settings and by the digests of its landscape files. The simulator is
identified by its behaviour: where its source may differ, a sample of the stored trials is replayed.
"""

import json
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from analysis.errors import InputError
from firesim.scenario.builtin import DEFAULT
from firesim.scenario.schema import Scenario
from firesim.trial import load_scenario, run_trial
from firesim.trial.plugins import get_registered_plugins
from firesim.version import get_simulator_version

# Detects a change that affects 5 % of trials with probability 0.96.
REPLAY_SAMPLE_SIZE = 64
REPLAY_TOLERANCE = 1e-9
MAX_DIFFERENCES_SHOWN = 12
MAX_VALUE_LENGTH = 70

_SETTINGS_WITHOUT_EFFECT = ("name", "description", "sweep")
_ABSENT = object()


class IdentityError(InputError):
    """Stored work belongs to other settings, other landscape files or a simulator that behaves otherwise."""


class StoredTrial(NamedTuple):
    """A trial to replay. `label` names it in a message, and `values` holds any of its stored columns."""

    label: str
    seed: int
    do: Mapping[str, Any]
    values: Mapping[str, Any]


def build_identity(scenario: Scenario) -> dict[str, Any]:
    """Build the JSON record to store beside work that is computed from `scenario`.

    Returns
    -------
    dict
        `scenario` (every setting, with landscape files reduced to their base names), `files` (a digest for
        each setting that names a file), `version` (of the simulator) and `plugins` (their names).
    """
    settings = scenario.model_dump(mode="json")
    paths = get_file_settings(scenario)
    for key, path in paths.items():
        settings["landscape"][key.removeprefix("landscape.")] = Path(path).name
    return {
        "scenario": settings,
        "files": {key: compute_file_digest(path) for key, path in paths.items()},
        "version": get_simulator_version(),
        "plugins": list_plugin_names(),
    }


def compute_scenario_digest(scenario: Scenario) -> str:
    """Compute 16 hexadecimal digits under which to cache work on `scenario`.

    Settings at their defaults are omitted, so that the digest survives a release that adds some. A release
    may also change a default or the simulator, so pass every cache hit to `validate_identity`.
    """
    files = {key: compute_file_digest(path) for key, path in get_file_settings(scenario).items()}
    text = json.dumps([_get_non_default_settings(scenario), files], sort_keys=True)
    return sha256(text.encode()).hexdigest()[:16]


def validate_identity(
    stored: Mapping[str, Any],
    scenario: Scenario,
    load_trials: Callable[[], Sequence[StoredTrial]],
    *,
    source: str,
    remedy: str = "",
    run: Callable[[int, Mapping[str, Any]], Mapping[str, Any]] | None = None,
) -> None:
    """Raise `IdentityError` unless `scenario` and the present simulator would reproduce some stored work.

    Parameters
    ----------
    stored
        The record from `build_identity`, or any mapping with its keys, such as the notes of an answer key.
        Without `files` or `plugins`, as in release 0.1.0, the replay decides.
    scenario
        The scenario that the work is to be used for.
    load_trials
        Returns the stored trials, of which at most REPLAY_SAMPLE_SIZE are replayed. It is called only if
        the simulator's source differs or plug-ins are involved.
    source
        The subject of the message, such as the path of the stored file.
    remedy
        A sentence for the message, such as "Measure it again".
    run
        Maps a seed and `do` to values by column. By default these are the measures of a trial of `scenario`.
    """
    validate_no_differences(find_scenario_differences(stored, scenario), source, remedy)
    lacks_digests = "files" not in stored and get_file_settings(scenario)
    if not (lacks_digests or is_replay_needed(stored.get("version"), stored.get("plugins"))):
        return
    trials = load_trials()
    if not trials:
        raise IdentityError(
            f"{source} comes from version {stored.get('version')} of the simulator, and has no trial that "
            f"version {get_simulator_version()} could be checked against. {remedy}".rstrip()
        )
    run = run or (lambda seed, do: run_trial(scenario, seed, do).measures)
    for index in sample_replay_indices(len(trials)):
        trial = trials[index]
        validate_replay(trial.label, trial.values, run(trial.seed, trial.do), source, remedy)


def find_scenario_differences(stored: Mapping[str, Any], scenario: Scenario) -> list[str]:
    """List the settings and landscape files in which `scenario` differs from the `stored` record.

    A setting that the record lacks was added by a later release, and matches if it is at its default.
    """
    if not isinstance(stored.get("scenario"), Mapping):
        return [f"scenario: none stored, {scenario.name} now"]
    stored_settings = _flatten_settings(stored["scenario"])
    settings = _flatten_settings(scenario.model_dump(mode="json"))
    if added := settings.keys() - stored_settings.keys():
        for key in added - _get_non_default_settings(scenario).keys():
            del settings[key]
    differences = list(find_differences(stored_settings, settings, "scenario"))
    for key, path in get_file_settings(scenario).items():
        if (digest := stored.get("files", {}).get(key)) and digest != compute_file_digest(path):
            differences.append(f"{key}: the contents of {path} differ from those of the stored file")
    return differences


def find_differences(stored: Any, current: Any, path: str) -> Iterator[str]:
    """Yield a line for each leaf in which two JSON values differ. `path` is the dotted name of their root."""
    if stored == current:
        return
    are_parallel = isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current)
    if are_parallel and len(json.dumps(stored)) > MAX_VALUE_LENGTH:
        stored, current = dict(enumerate(stored)), dict(enumerate(current))
    if isinstance(stored, dict) and isinstance(current, dict):
        for key in stored | current:
            yield from find_differences(stored.get(key), current.get(key), f"{path}.{key}")
    else:
        yield f"{path}: {_format_value(stored)} stored, {_format_value(current)} now"


def validate_no_differences(differences: Sequence[str], source: str, remedy: str = "") -> None:
    """Raise an `IdentityError` that lists `differences`, if there are any."""
    if not differences:
        return
    lines = list(differences[:MAX_DIFFERENCES_SHOWN])
    if len(differences) > len(lines):
        lines.append(f"and {len(differences) - len(lines):,} more")
    sentences = [f"{source} was computed for another scenario or other settings", remedy, "What differs:"]
    raise IdentityError("\n  ".join([". ".join(filter(None, sentences)), *lines]))


def is_replay_needed(stored_version: str | None, stored_plugins: Iterable[str] | None) -> bool:
    """Return whether the simulator may behave otherwise than the one that computed some stored work."""
    # A plug-in's behaviour depends on its closure, globals and imports, so no digest could vouch for it.
    return stored_version != get_simulator_version() or bool(stored_plugins or list_plugin_names())


def sample_replay_indices(trial_count: int) -> list[int]:
    """Choose which of `trial_count` stored trials to replay, reproducibly and in ascending order."""
    # A regular stride could coincide with the period of a design, and visit only one of its conditions.
    return sorted(random.Random(0).sample(range(trial_count), min(trial_count, REPLAY_SAMPLE_SIZE)))


def validate_replay(
    label: str, stored: Mapping[str, Any], replayed: Mapping[str, Any], source: str, remedy: str = ""
) -> None:
    """Raise `IdentityError` at the first column of `stored` that `replayed` lacks or does not reproduce.

    Numbers match within REPLAY_TOLERANCE, relative or absolute. None and NaN match each other.
    """
    for column, stored_value in stored.items():
        value = replayed.get(column, _ABSENT)
        if not _is_reproduced(stored_value, value):
            raise IdentityError(
                f"{source} is not reproduced by the present simulator, plug-ins and landscape files: in "
                f"{label}, {column} is {_format_value(stored_value)} stored and {_format_value(value)} now. "
                f"{remedy}".rstrip()
            )


def list_plugin_names() -> list[str]:
    """List the registered plug-ins as `KIND:NAME`."""
    return sorted(f"{kind}:{name}" for kind, names in get_registered_plugins().items() for name in names)


def is_file_setting(key: str) -> bool:
    """Return whether the dotted `key` names a landscape file."""
    return key.startswith("landscape.") and key.endswith("_file")


def get_file_settings(scenario: Scenario) -> dict[str, str]:
    """Return the paths of the scenario's landscape files, by dotted key."""
    landscape = {f"landscape.{key}": value for key, value in scenario.landscape}
    return {key: path for key, path in landscape.items() if is_file_setting(key) and path}


def read_landscape_file(path: str) -> dict[str, bytes]:
    """Read a raster and then the sidecar files that georeference it, by base name."""
    raster = Path(path).expanduser()
    sidecars = [raster.with_suffix(".prj"), raster.with_suffix(".tfw"), Path(f"{raster}.aux.xml")]
    return {file.name: file.read_bytes() for file in (raster, *filter(Path.is_file, sidecars))}


def compute_file_digest(path: str) -> str:
    """Compute the SHA-256 digest of a raster together with its sidecar files."""
    return sha256(b"".join(read_landscape_file(path).values())).hexdigest()


def _flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Map dotted keys to the values that decide a trial. A file counts only as given or not."""

    def iterate_leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            # Without the length, an appended entry would pass for a setting that a later release added.
            yield f"{key}.length", len(value)
            value = dict(enumerate(value))
        if isinstance(value, dict) and value:
            for name, item in value.items():
                yield from iterate_leaves(f"{key}.{name}", item)
        else:
            yield key, "a file" if is_file_setting(key) and value else value

    sections = (item for item in settings.items() if item[0] not in _SETTINGS_WITHOUT_EFFECT)
    return dict(leaf for section in sections for leaf in iterate_leaves(*section))


def _get_non_default_settings(scenario: Scenario) -> dict[str, Any]:
    """Return the settings that differ from the default scenario or, where it has none, from the schema."""
    defaults = _flatten_settings(load_scenario(DEFAULT).model_dump(mode="json"))
    explicit = _flatten_settings(scenario.model_dump(mode="json", exclude_defaults=True))
    return {
        key: value
        for key, value in _flatten_settings(scenario.model_dump(mode="json")).items()
        if (value != defaults[key] if key in defaults else key in explicit)
    }


def _is_reproduced(stored: Any, replayed: Any) -> bool:
    stored, replayed = (math.nan if value is None else value for value in (stored, replayed))
    if not (isinstance(stored, Real) and isinstance(replayed, Real)):
        return bool(stored == replayed)
    if math.isnan(stored) or math.isnan(replayed):
        return math.isnan(stored) and math.isnan(replayed)
    return math.isclose(stored, replayed, rel_tol=REPLAY_TOLERANCE, abs_tol=REPLAY_TOLERANCE)


def _format_value(value: Any) -> str:
    if value is None or value is _ABSENT:
        return "none"
    return json.dumps(value, ensure_ascii=False, default=str)[:MAX_VALUE_LENGTH]
