"""Whether a sweep may resume a stored data set, and which of its chunks it keeps."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

from analysis.errors import InputError
from analysis.tables.dataset import Dataset, Manifest
from firesim.experiments import identity
from firesim.experiments.chunks import ChunkRunner, build_trial_spec
from firesim.experiments.design import Design
from firesim.experiments.manifest import (
    find_manifest_differences,
)
from firesim.experiments.storage import FORCE_REMEDY
from firesim.scenario.schema import Scenario


def select_valid_chunks(
    scenario: Scenario, design: Design, manifest: Manifest, stored: Dataset
) -> list[range]:
    """Return the `stored` chunks to keep, or raise `InputError` if the requested sweep cannot resume them.

    The chunks with errors are left out if a sample shows that those trials now end otherwise, as they do once
    a plug-in has been corrected.
    """
    _validate_stored_dataset(scenario, design, manifest, stored)
    error_chunks = {chunk: files for chunk, files in stored.chunks.items() if "errors" in files}
    errors = [
        error
        for piece in Dataset(stored.manifest, error_chunks).pieces("errors")
        for error in zip(piece["trial"].to_pylist(), piece["error"].to_pylist(), strict=True)
    ]
    runner = ChunkRunner(scenario, manifest, stored.manifest)
    for position in identity.sample_replay_indices(len(errors)):
        index, message = errors[position]
        rows = runner.run_trials([build_trial_spec(design, index)])[index].get("errors", [()])
        if message not in rows[0]:
            return [chunk for chunk in stored.chunks if chunk not in error_chunks]
    return list(stored.chunks)


def _validate_stored_dataset(scenario: Scenario, design: Design, manifest: Manifest, stored: Dataset) -> None:
    """Raise `InputError` unless the requested sweep would have produced the `stored` trials."""
    source, remedy = str(stored.path), f"Nothing was changed. {FORCE_REMEDY} to replace it"
    differences = find_manifest_differences(stored.manifest, manifest, scenario)
    identity.validate_no_differences(differences, source, remedy)
    if design.trial_count < (required_count := max((chunk.stop for chunk in stored.chunks), default=0)):
        raise InputError(
            f"{source} holds finished trials that trials={design.trial_count:,} would drop. Request at "
            f"least {required_count:,} trials. {remedy}"
        )
    if not identity.is_replay_needed(
        stored.manifest["versions"]["simulator"], stored.manifest.get("plugins")
    ):
        return
    runner = ChunkRunner(scenario, manifest, stored.manifest)
    for trial_index, stored_tables in _read_replay_sample(stored):
        spec = build_trial_spec(design, trial_index)
        result = Dataset(stored.manifest, {range(trial_index, trial_index + 1): runner([spec]).files})
        label = f"trial {trial_index} (seed {spec.seed})"
        for piece in result.pieces("errors"):
            identity.validate_replay(label, {"error": None}, piece.to_pylist()[0], source, remedy)
        for table, stored_rows in stored_tables.items():
            rows = next(result.pieces(table)).to_pylist()
            table_label = label if table == "trials" else f"the {table} of {label}"
            for stored_row, row in zip(stored_rows, rows, strict=False):
                identity.validate_replay(table_label, stored_row, row, source, remedy)
            counts = [{"the row count": len(each)} for each in (stored_rows, rows)]
            identity.validate_replay(table_label, counts[0], counts[1], source, remedy)


def _read_replay_sample(stored: Dataset) -> Iterator[tuple[int, dict[str, list[dict[str, Any]]]]]:
    """Yield the index and the rows by table of a sample of the stored trials that did not raise."""
    positions, offset = identity.sample_replay_indices(stored.trial_count), 0
    for chunk, files in stored.chunks.items():
        indices = [chunk[position - offset] for position in positions if 0 <= position - offset < len(chunk)]
        offset += len(chunk)
        if not indices:
            continue
        data = Dataset(stored.manifest, {chunk: files})
        pieces = {table: next(data.pieces(table)) for table in files if table != "errors"}
        owners = {table: piece["trial"].to_pylist() for table, piece in pieces.items()}
        for index in filter(owners["trials"].__contains__, indices):
            yield (
                index,
                {
                    table: piece[
                        bisect_left(owners[table], index) : bisect_right(owners[table], index)
                    ].to_pylist()
                    for table, piece in pieces.items()
                },
            )
