"""The commands that use a fitted model."""

from argparse import Namespace
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import pandas as pd

import pmtl_bayes
from pmtl_bayes import evaluation
from pmtl_bayes.atomic import atomic_path
from pmtl_bayes.cli.console import say
from pmtl_bayes.cli.io import data_paths, emit, guard
from pmtl_bayes.data.files.dataset import Dataset
from pmtl_bayes.data.files.joined import unused_name
from pmtl_bayes.data.files.new_rows import read_new_rows
from pmtl_bayes.data.files.results import completed, flatten, with_ids
from pmtl_bayes.data.files.write import SEPARATORS, TABLE_SUFFIXES
from pmtl_bayes.errors import InputError

PAGE_SUFFIXES = (".html", ".htm")
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def _load(args: Namespace, suffixes: Iterable[str] = TABLE_SUFFIXES) -> Any:
    guard(args, args.output, suffixes)
    return pmtl_bayes.PartialMultiTask.load(args.model)


def _read(args: Namespace, model: Any, *, labelled: bool = False) -> Dataset:
    return read_new_rows(
        data_paths(args),
        model.schema_,
        model.metadata_,
        labelled=labelled,
        id_name=args.id,
        decimal=args.decimal,
    )


def predict(args: Namespace) -> None:
    model = _load(args)
    X, targets = _read(args, model).X, model.schema_.targets
    best = model.predict(X)
    chances = model.predict_proba(X) if any(target.classes for target in targets) else pd.DataFrame()
    ends = (
        pd.DataFrame() if all(target.classes for target in targets) else model.predict_interval(X, args.prob)
    )
    parts = []
    for target in targets:
        detail = flatten(chances[[target.name]], "_p_") if target.classes else flatten(ends[[target.name]])
        parts += [best[[target.name]], detail]
    emit(with_ids(pd.concat(parts, axis=1)), args.output)


def impute(args: Namespace) -> None:
    if args.prob and args.draws is not None:
        raise InputError("--prob is for intervals, and cannot go with --draws")
    model = _load(args)
    data = _read(args, model)
    as_text = args.output is None or args.output.suffix.lower() in SEPARATORS
    if args.draws is None:
        table = completed(data, model.impute(data.X), as_text)
        if args.intervals or args.prob:
            table = pd.concat([table, flatten(model.impute_interval(data.X, args.prob or 0.9))], axis=1)
        emit(with_ids(table), args.output)
        return
    draws = model.impute_draws(data.X, args.draws, random_state=args.seed)
    table = with_ids(pd.concat([completed(data, filled, as_text) for filled in draws]))
    table.insert(1, unused_name("draw", table.columns), table.index // len(data.files.index) + 1)
    emit(table, args.output)


def evaluate(args: Namespace) -> None:
    model = _load(args)
    data = _read(args, model, labelled=True)
    scores = with_ids(evaluation.evaluate(model, data.X, data.y))
    emit(scores if args.output else scores.dropna(axis=1, how="all"), args.output, summary=True)


def next_view(args: Namespace) -> None:
    model = _load(args)
    X = _read(args, model).X
    targets = [model.schema_.target(name).name for name in args.target] or None
    if args.worth:
        worth = model.view_worth(X)
        emit(with_ids(worth[targets or worth.columns].rename_axis("view")), args.output, summary=True)
        return
    gains = model.next_view(X, (model.metadata_.get("costs", {}) | dict(args.cost)) or None, targets)
    best = gains.fillna(-1).idxmax(axis=1).where(gains.notna().any(axis=1))
    gains.insert(0, unused_name("next_view", gains.columns), best)
    emit(with_ids(gains), args.output)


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
