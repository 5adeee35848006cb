"""The commands that start from the data: `init` and `fit`."""

from argparse import Namespace
from dataclasses import replace

import pmtl_bayes
from pmtl_bayes.cli.console import say
from pmtl_bayes.cli.files import data_paths, emit, guard, lone_parquet
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Column, Features, Labels
from pmtl_bayes.io.atomic import atomic_path
from pmtl_bayes.io.draft import MEND, draft_spec
from pmtl_bayes.io.model_file import check_replaceable
from pmtl_bayes.io.new_rows import read_new_rows
from pmtl_bayes.io.parquet import Batch
from pmtl_bayes.io.results import with_ids
from pmtl_bayes.io.spec import KEYS, Spec, read_spec
from pmtl_bayes.io.streaming import Rest, draw_sample
from pmtl_bayes.io.training import read_training
from pmtl_bayes.io.write import TABLE_SUFFIXES


def init(args: Namespace) -> None:
    guard(args, args.output)
    if args.output.exists():
        raise InputError(f"{args.output} exists and may hold your edits; delete it, or name another with -o")
    text = draft_spec(data_paths(args), args.target, args.id, args.decimal)
    for line in text.splitlines():
        if line.startswith(f"# {MEND}"):
            say(f"warning: {line.removeprefix(f'# {MEND}')}")
    with atomic_path(args.output) as draft:
        draft.write_text(text, "utf-8")
    say(f"wrote {args.output}; check its views and targets, then run `pmtl-bayes fit`")


def _spec(args: Namespace, model: pmtl_bayes.PartialMultiTask) -> Spec:
    if not args.spec.exists():
        raise InputError(
            f"{args.spec}: no such file; draft one with `pmtl-bayes init`, or name it with --spec"
        )
    return read_spec(args.spec, [option for option in model.get_params() if option not in (*KEYS, "priors")])


def validate(args: Namespace) -> None:
    guard(args, args.output, TABLE_SUFFIXES)
    spec = _spec(args, model := pmtl_bayes.PartialMultiTask())
    if not spec.targets:
        raise InputError(f"{args.spec}: there is nothing under [targets] to score")
    training = read_training(data_paths(args), replace(spec, decimal=args.decimal or spec.decimal))
    data, cv = training.data, int(args.cv) if args.cv.isdigit() else args.cv
    by = args.by if args.by in (None, "views") else data.files.groups(args.by)
    model.set_params(**training.options)
    scores = pmtl_bayes.validate(model, data.X, data.y, cv, training.groups, by, training.weights).scores
    emit(with_ids(scores), args.output, summary=True)


def fit(args: Namespace) -> None:
    guard(args, args.output)
    check_replaceable(args.output)
    spec = _spec(args, model := pmtl_bayes.PartialMultiTask())
    reading, rest = replace(spec, decimal=args.decimal or spec.decimal), None
    if spec.model.get("preset") is None and not spec.layout and (file := lone_parquet(args)) is not None:
        options = model.get_params() | spec.model | {"targets": spec.targets, "categorical": spec.categorical}
        sample, multiplicity = draw_sample(file, options, spec.groups)
        training = read_training({None: file.cells(sample)}, reading)

        def read(schema: Schema, batch: Batch) -> tuple[Features, Labels, Column]:
            data = read_new_rows({None: file.cells(batch)}, schema, training.metadata, labelled=True)
            return data.X, data.y, spec.weight and data.files.numbers(spec.weight)

        rest = Rest(file, sample.positions, multiplicity, read)
    else:
        training = read_training(data_paths(args), reading)
    X, y = training.data.X, training.data.y if spec.targets else None
    model.set_params(**training.options)._fit(X, y, training.groups, training.weights, rest)
    model._warn_if_untrusted()
    model.metadata_ = {**training.metadata} | {"decimal": spec.decimal}
    model.save(args.output)
    say(f"wrote {args.output}")
    print(model)
