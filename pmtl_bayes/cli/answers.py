"""The commands that use a fitted model."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Literal

import pandas as pd

from pmtl_bayes.cli.console import say
from pmtl_bayes.cli.files import data_paths, emit, guard, lone_parquet
from pmtl_bayes.data.outputs import flatten
from pmtl_bayes.errors import InputError, require_targets
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.io import streaming
from pmtl_bayes.io.atomic import atomic_path
from pmtl_bayes.io.dataset import Dataset
from pmtl_bayes.io.joined import Paths, unused_name
from pmtl_bayes.io.model_file import check_replaceable
from pmtl_bayes.io.new_rows import read_new_rows
from pmtl_bayes.io.results import completed, with_ids
from pmtl_bayes.io.write import SEPARATORS, TABLE_SUFFIXES
from pmtl_bayes.runtime.progress import track

PAGE_SUFFIXES = (".html", ".htm")
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def _load(args: Namespace, suffixes: Iterable[str] = TABLE_SUFFIXES) -> PartialMultiTask:
    guard(args, args.output, suffixes)
    return PartialMultiTask.load(args.model)


def _read(
    args: Namespace,
    model: PartialMultiTask,
    paths: Paths | None = None,
    *,
    labelled: bool | Literal["if any"] = False,
) -> Dataset:
    """The labels are read only if they are asked for, so that no score can leak."""
    if labelled is True:
        require_targets(model.schema_.targets)
    return read_new_rows(
        paths or data_paths(args),
        model.schema_,
        model.metadata_,
        labelled=labelled or ("if any" if getattr(args, "known", False) else False),
        id_name=args.id,
        decimal=args.decimal,
    )


def _in_batches(
    args: Namespace, model: PartialMultiTask, answer: Callable[[Dataset], pd.DataFrame]
) -> pd.DataFrame | Iterable[pd.DataFrame]:
    """A table with a row for each row of the data, made a batch at a time where the data allows."""
    if model.metadata_.get("layout") or (file := lone_parquet(args)) is None:
        return answer(_read(args, model))
    batches = track(streaming.counted(file), "rows", args.output is not None)
    return streaming.each_batch(batches, lambda batch: answer(_read(args, model, {None: file.cells(batch)})))


def _known(args: Namespace, data: Dataset) -> pd.DataFrame | None:
    if args.known and not any(data.files.holders(str(name)) for name in data.y):
        raise InputError("--known was given, but the data has no column of any target")
    return data.y


def predict(args: Namespace) -> None:
    if args.known and args.risk_intervals:
        raise InputError(
            "--risk-intervals are for predictions from the views alone, and cannot go with --known"
        )
    model = _load(args)

    def answer(data: Dataset) -> pd.DataFrame:
        parts = [model.predict_table(data.X, args.prob, _known(args, data))]
        if args.risk_intervals:
            ends = model.predict_proba_interval(data.X, args.prob)
            parts.append(ends.set_axis([f"{target}_p_{label}_{end}" for target, label, end in ends], axis=1))
        if args.time:
            parts.append(
                flatten(
                    model.predict_survival(data.X, args.time, _known(args, data)).rename(
                        columns="{:g}".format, level=1
                    ),
                    "_past_",
                )
            )
        return with_ids(pd.concat(parts, axis=1))

    emit(_in_batches(args, model, answer), args.output)


def impute(args: Namespace) -> None:
    if args.prob and args.draws is not None:
        raise InputError("--prob is for intervals, and cannot go with --draws")
    model = _load(args)
    data = _read(args, model, labelled=False if args.draws is None else "if any")
    as_text = args.output is None or args.output.suffix.lower() in SEPARATORS
    if args.draws is None:
        table = completed(data, model.impute(data.X, _known(args, data)), as_text)
        if args.intervals or args.prob:
            table = pd.concat(
                [table, flatten(model.impute_interval(data.X, args.prob or 0.9, data.y))], axis=1
            )
        emit(with_ids(table), args.output)
        return
    draws = model.impute_draws(data.X, args.draws, args.seed, _known(args, data))
    table = with_ids(pd.concat([completed(data, filled, as_text) for filled in draws]))
    table.insert(1, unused_name("draw", table.columns), table.index // len(data.files.index) + 1)
    emit(table, args.output)


def _weights(model: PartialMultiTask, data: Dataset) -> pd.Series | None:
    """Those of the column that the fit used, if this file has it."""
    name = model.metadata_.get("weight")
    return data.files.numbers(name) if name and data.files.holders(name) else None


def recalibrate(args: Namespace) -> None:
    check_replaceable(args.output)
    model = _load(args, ())
    data = _read(args, model, labelled=True)
    model.recalibrate(data.X, data.y).save(args.output)
    say(f"wrote {args.output}")


def evaluate(args: Namespace) -> None:
    model = _load(args)
    data = _read(args, model, labelled=True)
    scores = with_ids(
        import_module("pmtl_bayes.evaluation").evaluate(model, data.X, data.y, _weights(model, data))
    )
    emit(scores if args.output else scores.dropna(axis=1, how="all"), args.output, summary=True)


def next_view(args: Namespace) -> None:
    model = _load(args)
    targets = [model.schema_.target(name).name for name in args.target] or None
    if args.worth:
        worth = model.view_worth(_read(args, model).X)
        emit(with_ids(worth[targets or worth.columns].rename_axis("view")), args.output, summary=True)
        return
    costs = (model.metadata_.get("costs", {}) | dict(args.cost)) or None

    def answer(data: Dataset) -> pd.DataFrame:
        gains = model.next_view(data.X, costs, targets, _known(args, data))
        best = gains.fillna(-1).idxmax(axis=1).where(gains.notna().any(axis=1))
        gains.insert(0, unused_name("next_view", gains.columns), best)
        return with_ids(gains)

    emit(_in_batches(args, model, answer), args.output)


def explain(args: Namespace) -> None:
    model = _load(args)
    emit(
        _in_batches(args, model, lambda data: with_ids(model.explain(data.X, args.target, args.by))),
        args.output,
    )


def effects(args: Namespace) -> None:
    model = _load(args)
    table = with_ids(model.effects(_read(args, model).X, args.column or None, args.prob))
    emit(table.astype({"from": "str", "to": "str"}), args.output, summary=True)


def factors(args: Namespace) -> None:
    model = _load(args)
    loadings = model.loadings()  # refuses a model that has no factors
    if args.loadings or args.variance:
        table = loadings if args.loadings else model.variance_explained(_read(args, model).X)
        emit(with_ids(table), args.output, summary=True)
    else:
        emit(_in_batches(args, model, lambda data: with_ids(model.transform(data.X))), args.output)


def correspondence(args: Namespace) -> None:
    guard(args, args.plot, PLOT_SUFFIXES)
    model = _load(args)
    chances = model.correspondence(args.a, args.b)
    ends = model.correspondence_interval(args.a, args.b, args.prob)
    rows = [
        (
            given,
            other,
            chances.at[given, other],
            ends.at[given, (other, "lower")],
            ends.at[given, (other, "upper")],
        )
        for given in chances.index
        for other in chances.columns
    ]
    names = [unused_name(name, [args.a, args.b]) for name in ("probability", "lower", "upper")]
    emit(pd.DataFrame(rows, columns=[args.a, args.b, *names]), args.output, summary=True)
    if args.plot:
        figure = import_module("pmtl_bayes.plots").correspondence(model, args.a, args.b)
        with atomic_path(args.plot) as draft:
            figure.savefig(draft, dpi=150, bbox_inches="tight")


def report(args: Namespace) -> None:
    model = _load(args, PAGE_SUFFIXES)
    data = _read(args, model, labelled=True)
    model.report(data.X, data.y, args.output)
    say(f"wrote {args.output}")
