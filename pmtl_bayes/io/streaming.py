"""Fitting on a Parquet file that need not fit in memory: a sample of its rows, and the rest in batches."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from pmtl_bayes import assembly
from pmtl_bayes.arrays import Array
from pmtl_bayes.assembly import Training
from pmtl_bayes.data.follow_up import is_survival
from pmtl_bayes.data.names import as_list, expand, hint, show
from pmtl_bayes.data.schema import Schema, label_columns
from pmtl_bayes.data.tables import as_table
from pmtl_bayes.data.targets import declared_kind
from pmtl_bayes.data.weights import read_weights
from pmtl_bayes.errors import InputError
from pmtl_bayes.inference.sharded import local_share
from pmtl_bayes.inputs import Column, Features, Labels
from pmtl_bayes.io.header import among
from pmtl_bayes.io.parquet import Batch, Parquet
from pmtl_bayes.io.results import with_ids
from pmtl_bayes.io.sample import Sampler
from pmtl_bayes.io.write import TABLE_SUFFIXES, check_output, write_table
from pmtl_bayes.options import Options, check_options, generator
from pmtl_bayes.runtime.progress import Counted, track

FEWEST_GROUPS = 100  # a sample of fewer would not stand for the file, so rows are drawn one by one instead


def counted(file: Parquet, span: slice = slice(None)) -> Counted[Batch]:
    return Counted(lambda: file.batches(span), -(-len(range(file.rows)[span]) // file.step))


@contextmanager
def once(said: set[str]) -> Iterator[None]:
    """Pass on only the first warning of each kind, over the batches that share `said`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    for warning in caught:
        if (kind := str(warning.message)[:40]) not in said:
            said.add(kind)
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)


def each_batch[R](batches: Iterable[Batch], function: Callable[[Batch], R]) -> Iterator[R]:
    """Map lazily, with each kind of warning raised once."""
    said: set[str] = set()
    for batch in batches:
        with once(said):
            result = function(batch)
        yield result


def draw_sample(file: Parquet, options: Options, groups: str | None) -> tuple[Batch, Array]:
    """The rows to learn the schema and the core of the model from, and how many each stands for.

    `options` are the estimator's.
    """
    names = file.schema.names
    targets = {
        name: declared_kind(name, spec)
        for pattern, spec in options["targets"].items()
        for name in among(str(spec.get("event") if is_survival(spec) else pattern), names)
    }
    declared = [] if options["categorical"] is None else as_list(options["categorical"])
    discrete = {name for pattern in declared for name in among(str(pattern), names)}
    for name, kind in targets.items():
        if kind not in ("real", "count") and (kind or not pa.types.is_floating(file.schema.field(name).type)):
            discrete.add(name)
    seed = int(generator(options["random_state"]).integers(2**63))
    for unit in [*(among(groups, names)[:1] if groups else []), None]:
        sampler = Sampler(assembly.CORE_ROWS, seed, targets, discrete, unit)
        sample = sampler.draw(track(counted(file), "sampling", options["progress"]))
        if len(sample.positions) == file.rows or sampler.units(sample) >= FEWEST_GROUPS:
            break
    return sample, sampler.multiplicity(sample)


@dataclass(frozen=True)
class Rest:
    """A file's rows outside the sample. `read` gives a batch's X, y and weights, once there is a schema."""

    file: Parquet
    sampled: Array  # positions, ascending
    multiplicity: Array  # of the sampled rows
    read: Callable[[Schema, Batch], tuple[Features, Labels, Column]]

    def __len__(self) -> int:
        return self.file.rows - len(self.sampled)

    def joined(self, sample: Training, schema: Schema, kept: Array, unit: float) -> Training:
        """The sample's `kept` rows, and this process's share of the others, with weights times `unit`."""

        def encode(batch: Batch) -> Training:
            X, y, given = self.read(schema, batch)
            weights = unit * read_weights(table := as_table(X), given, some=False)
            part = replace(sample, rows=schema.rows(table), labels=schema.labels(table, y), groups=None)
            part = replace(part, weights=None if given is None else weights)
            return part.take(~np.isin(batch.positions, self.sampled) & (weights > 0))

        batches = counted(self.file, local_share(self.file.rows))
        further = Counted(lambda: filter(len, each_batch(batches, encode)), len(batches))
        return replace(sample, multiplicity=self.multiplicity[kept], further=further)


def training_data(
    path: Path, options: Options, groups: str | None, weight: str | None
) -> tuple[Features, Labels, Column, Column, Rest]:
    """The sample's X, y, groups and weights, and the rest."""
    check_options(options)
    if options["preset"] is not None:
        raise InputError("a preset needs all its rows in memory; read the file, and call fit")
    if not isinstance(options["targets"], Mapping):
        raise InputError('targets must name the label columns of the file, as in {"diabetes": "binary"}')
    if not isinstance(groups, str | None) or not isinstance(weight, str | None):
        raise InputError("groups and sample_weight must each be the name of a column of the file")
    file = Parquet(path)
    targets = expand(label_columns(options["targets"]), file.schema.names, "targets", str(path))

    def read(batch: Batch) -> tuple[Features, Labels]:
        frame = file.frame(batch)
        return frame.drop(columns=targets), frame[targets]

    sample, multiplicity = draw_sample(file, options, groups)
    rest = Rest(file, sample.positions, multiplicity, lambda _, batch: (*read(batch), weight))
    return *read(sample), groups, weight, rest


def write_answers(
    answer: Callable[[pd.DataFrame], pd.DataFrame], path: Path, output: Path, id: str | None, progress: bool
) -> None:
    """Write each batch's answer beside its ids."""
    check_output(output, [path], TABLE_SUFFIXES)
    file = Parquet(path)

    def with_answer(batch: Batch) -> pd.DataFrame:
        frame = file.frame(batch)
        if id is not None and id != frame.index.name:
            if id not in frame:
                raise InputError(f"{path} has no column {show(id)}{hint(id, frame.columns)}")
            frame = frame.set_index(id, drop=False)
        return with_ids(answer(frame))

    write_table(each_batch(track(counted(file), "rows", progress), with_answer), output)
