"""Batches of trials, run in parallel and cached, and the unforced sample from which twins are made."""

import gzip
import json
import os
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from analysis.files import PathLike, open_atomic, to_json_value
from analysis.validation import SEED_LIMIT, validate_seed
from firesim.parallel.dispatch import map_chunks, validate_workers
from firesim.progress import Progress
from firesim.truth.system import Process

type Record = dict[str, Any]
type Reader = Callable[[Process, Any], Record]

# The number of trials in one unit of parallel work, and in one cache file.
BLOCK_SIZE = 25
# The number of cached blocks from which trials are sampled for a replay.
REPLAY_BLOCK_COUNT = 8
MAX_CACHE_BYTES = 2 * 10**9
BLOCK_NAME_LENGTH = 32


class Job(NamedTuple):
    """One trial. If `until` names forceable variables, the trial may stop once they are settled."""

    seed: int
    do: Mapping[str, Any]
    until: Sequence[str] | None = None


def create_random_stream(seed: int, purpose: str) -> np.random.Generator:
    """Create a generator specific to `purpose`, so that data and its answer key share no trial."""
    return np.random.default_rng([validate_seed(seed), *purpose.encode()])


def draw_seeds(rng: np.random.Generator, count: int) -> list[int]:
    """Draw `count` trial seeds. A shorter draw is a prefix of a longer one."""
    return rng.integers(SEED_LIMIT, size=count).tolist()


def read_measures(process: Process, trial: Any) -> Record:
    """Return all of a trial's measures as JSON values."""
    return to_json_value(trial.measures)


def read_natural_values(process: Process, trial: Any) -> Record:
    """Return the value of each forceable variable before it was forced, and each outcome."""
    values = {name: trial.natural.get(name) for name in process.forceable}
    return to_json_value(values | {name: trial.measures.get(name) for name in process.outcomes})


class TrialRunner:
    """Runs and counts the trials of one process. No result depends on the workers or on the cache.

    Parameters
    ----------
    process
        The system to run.
    budget
        The expected number of trials, which `progress` receives as its total. It is not enforced.
    workers, scheduler
        The number of local processes (by default one per core), or the address of a Dask scheduler.
    progress
        Called with the number of finished trials and the total.
    cache_directory
        Where a scenario's trials are stored as they finish, so that a repeated or resumed job reuses them.
        Trials of other processes are not cached, because nothing identifies their code.
    """

    def __init__(
        self,
        process: Process,
        budget: int = 0,
        workers: int | None = None,
        scheduler: str | None = None,
        progress: Progress | None = None,
        cache_directory: PathLike | None = None,
    ) -> None:
        validate_workers(workers, scheduler)
        self.process = process
        self.budget = budget
        self.trial_count = 0
        # A synthetic trial costs less than sending it to a worker.
        self._workers = 1 if process.model and not (workers or scheduler) else workers
        self._scheduler = scheduler
        self._progress = progress
        self._cache = _TrialCache(process, cache_directory) if process.scenario and cache_directory else None

    @property
    def remaining_trials(self) -> int:
        """The part of the budget that has not been spent."""
        return max(self.budget - self.trial_count, 0)

    def run(self, jobs: Sequence[tuple[Any, ...]], read: Reader = read_measures) -> list[Record]:
        """Run `jobs`, each a `Job` or `(seed, do)`, and return `read(process, trial)` for each, in order."""
        blocks = dict(self._iterate_blocks(jobs, read))
        return list(chain.from_iterable(blocks[index] for index in sorted(blocks)))

    def run_table(self, jobs: Sequence[tuple[Any, ...]], read: Reader = read_measures) -> np.ndarray:
        """Like `run`, but return an array with one row per job and one column per name in `process.order`."""
        table = np.empty((len(jobs), len(self.process.order)))
        for index, records in self._iterate_blocks(jobs, read):
            table[index * BLOCK_SIZE : (index + 1) * BLOCK_SIZE] = list(map(self.process.encode, records))
        return table

    def _iterate_blocks(
        self, jobs: Sequence[tuple[Any, ...]], read: Reader
    ) -> Iterator[tuple[int, list[Record]]]:
        blocks = [
            [Job(*job) for job in jobs[start : start + BLOCK_SIZE]]
            for start in range(0, len(jobs), BLOCK_SIZE)
        ]
        cached_indices = set()
        for index, records in self._cache.load_blocks(blocks, read) if self._cache else ():
            cached_indices.add(index)
            self._count_trials(len(records))
            yield index, records
        indices = [index for index in range(len(blocks)) if index not in cached_indices]
        if not indices:
            return
        run_block = partial(_run_block, self.process, read)
        results = map_chunks(run_block, [blocks[index] for index in indices], self._workers, self._scheduler)
        with closing(results):
            for position, records in results:
                if self._cache:
                    self._cache.save_block(blocks[indices[position]], read, records)
                self._count_trials(len(records))
                yield indices[position], records

    def _count_trials(self, count: int) -> None:
        self.trial_count += count
        if self._progress:
            self._progress(self.trial_count, max(self.budget, self.trial_count))


def _run_block(process: Process, read: Reader, jobs: Sequence[Job]) -> list[Record]:
    records = []
    for seed, do, until in jobs:
        options = {"until": until} if until is not None and process.can_stop_early else {}
        records.append(read(process, process.run(seed, do, **options)))
    return records


class _TrialCache:
    """One compressed JSON file per block of jobs, with the identity of the simulator that ran it."""

    def __init__(self, process: Process, cache_directory: PathLike) -> None:
        from firesim.experiments.identity import compute_scenario_digest

        assert process.scenario is not None
        self._process = process
        self._scenario = process.scenario
        self._directory = Path(cache_directory, "trials", compute_scenario_digest(process.scenario))
        self._is_valid_by_identity: dict[str, bool] = {}

    def load_blocks(self, blocks: Sequence[list[Job]], read: Reader) -> Iterator[tuple[int, list[Record]]]:
        """Yield the index and the records of each block that is stored and still valid."""
        for index, jobs in enumerate(blocks):
            if stored := self._read_block(jobs, read):
                identity = stored["identity"]
                if identity not in self._is_valid_by_identity:
                    self._is_valid_by_identity[identity] = self._check_identity(
                        identity, blocks[index:], read
                    )
                if self._is_valid_by_identity[identity]:
                    # Eviction goes by modification time, because file systems often record no access time.
                    with suppress(OSError):
                        os.utime(self._get_path(jobs, read))
                    yield index, stored["records"]

    def save_block(self, jobs: list[Job], read: Reader, records: list[Record]) -> None:
        """Store a block, unless the cache directory is not writable."""
        evict_old_blocks(self._directory.parent)
        text = json.dumps({"identity": json.dumps(self._process.identity), "records": records})
        with suppress(OSError), open_atomic(self._get_path(jobs, read), replaceable=False) as file:
            file.write(gzip.compress(text.encode(), compresslevel=1))

    def _get_path(self, jobs: list[Job], read: Reader) -> Path:
        request = json.dumps([read.__name__, self._process.order, jobs], default=to_json_value)
        return self._directory / f"{sha256(request.encode()).hexdigest()[:BLOCK_NAME_LENGTH]}.json.gz"

    def _read_block(self, jobs: list[Job], read: Reader) -> dict[str, Any] | None:
        try:
            return json.loads(gzip.decompress(self._get_path(jobs, read).read_bytes()))
        except OSError, EOFError, ValueError, zlib.error:
            return None

    def _check_identity(self, identity: str, blocks: Sequence[list[Job]], read: Reader) -> bool:
        from firesim.experiments.identity import IdentityError, StoredTrial, validate_identity

        def load_trials() -> list[StoredTrial]:
            trials, block_count = [], 0
            for jobs in blocks:
                stored = self._read_block(jobs, read)
                if not stored or stored["identity"] != identity:
                    continue
                for (seed, do, until), record in zip(jobs, stored["records"], strict=True):
                    values = {name: record.get(name) for name in until or record}
                    trials.append(StoredTrial(f"the trial with seed {seed}", seed, do, values))
                if (block_count := block_count + 1) == REPLAY_BLOCK_COUNT:
                    break
            return trials

        try:
            validate_identity(
                json.loads(identity),
                self._scenario,
                load_trials,
                source=f"the cache of {self._process.name}",
                remedy="Its trials are run again",
                run=lambda seed, do: read(self._process, self._process.run(seed, do)),
            )
        except IdentityError as error:
            warnings.warn(str(error), stacklevel=2)
            return False
        return True


@cache
def evict_old_blocks(directory: Path) -> None:
    """Delete the least recently used blocks beyond MAX_CACHE_BYTES, once per process and `directory`."""
    blocks = []
    # The user may have chosen a `cache_directory` that holds other files too.
    for path in directory.glob(f"*/{'[0-9a-f]' * BLOCK_NAME_LENGTH}.json.gz"):
        # Another process may be evicting too.
        with suppress(OSError):
            status = path.stat()
            blocks.append((status.st_mtime_ns, status.st_size, path))
    total_bytes = 0
    for _, size_bytes, path in sorted(blocks, reverse=True):
        total_bytes += size_bytes
        if total_bytes > MAX_CACHE_BYTES:
            with suppress(OSError):
                path.unlink()


class FactualSample:
    """Unforced trials. They give each variable's marginal distribution, and the values that twins hold."""

    def __init__(self, process: Process, seeds: list[int], records: list[Record]) -> None:
        self.process = process
        self.seeds = seeds
        self.records = records
        self.values = np.array([process.encode(record) for record in records])
        reached_values = np.ma.masked_invalid(self.values)
        self.is_varying = (reached_values.max(axis=0) > reached_values.min(axis=0)).filled(False)
        self.sd = np.where(self.is_varying, reached_values.std(axis=0).filled(0), 0)
        self._rank_tables = {
            index: _tabulate_ranks(reached_values[:, index].compressed())
            for index in np.flatnonzero(self.is_varying)
        }

    def __len__(self) -> int:
        return len(self.seeds)

    def to_ranks(self, values: np.ndarray) -> np.ndarray:
        """Map each column to its standardised rank in this sample. A constant variable keeps its units."""
        ranks = values.copy()
        for index, (distinct_values, distinct_ranks) in self._rank_tables.items():
            ranks[:, index] = np.interp(values[:, index], distinct_values, distinct_ranks)
        return ranks

    def get_value(self, row: int, index: int) -> Any:
        """Return the value of variable `index` in trial `row`, in the type that `do` accepts."""
        return self.records[row].get(self.process.order[index])

    def get_held_values(self, row: int) -> dict[str, Any]:
        """Return the `do` that holds each forceable variable at its value in trial `row`."""
        record = self.records[row]
        return {name: record[name] for name in self.process.forceable if record.get(name) is not None}

    def find_reached_rows(self, index: int) -> np.ndarray:
        """Return the trials in which variable `index` was settled."""
        return np.flatnonzero(~np.isnan(self.values[:, index]))

    def find_quantile_values(self, index: int, quantiles: Sequence[float]) -> list[Any]:
        """Return the distinct observed values of variable `index` at `quantiles`, in ascending order."""
        rows = self.find_reached_rows(index)
        sorted_rows = rows[np.argsort(self.values[rows, index], kind="stable")]
        positions = (round(quantile * (len(rows) - 1)) for quantile in quantiles)
        return list(dict.fromkeys(self.get_value(sorted_rows[position], index) for position in positions))

    def draw_values(self, index: int, count: int, rng: np.random.Generator) -> list[Any]:
        """Draw `count` independent values from the marginal distribution of variable `index`."""
        return [self.get_value(row, index) for row in rng.choice(self.find_reached_rows(index), count)]


def run_factual_sample(runner: TrialRunner, seeds: list[int]) -> FactualSample:
    """Run one unforced trial per seed."""
    return FactualSample(runner.process, seeds, runner.run([Job(seed, {}) for seed in seeds]))


def _tabulate_ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `values`, and their mid-ranks divided by the standard deviation of all ranks."""
    distinct_values, counts = np.unique(values, return_counts=True)
    ranks = np.cumsum(counts) - counts / 2
    return distinct_values, ranks / np.repeat(ranks, counts).std()
