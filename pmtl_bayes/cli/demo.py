"""The `demo` command: the bundled NHANES survey, from fit to report."""

import textwrap
from argparse import Namespace

import numpy as np
import pandas as pd

import pmtl_bayes
from pmtl_bayes.cli.answers import PAGE_SUFFIXES
from pmtl_bayes.cli.files import guard, readable
from pmtl_bayes.data.names import Label
from pmtl_bayes.data.targets import Target
from pmtl_bayes.errors import InputError
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.evaluation import evaluate

TRAINING_SHARE = 0.7
FEWEST_ROWS = 300  # below this, the rarer conditions may have no label at all


def _heading(text: str) -> None:
    print(f"\n{textwrap.fill(text, 100)}\n", flush=True)


def _people(views_had: pd.Series, y: pd.DataFrame) -> pd.Index:
    """Three well-labelled people: with few views, with a typical number, and with most."""
    labels = y.count(axis=1)
    ranked = views_had[labels == labels.max()].sort_values(kind="stable").index
    return ranked[[0, len(ranked) // 2, -1]].unique()


def _forecast(model: PartialMultiTask, person: pd.DataFrame, answers: pd.Series) -> pd.DataFrame:
    """One person's predictions in words, beside their own answers."""
    best, chances, ends = (
        call(person).iloc[0] for call in (model.predict, model.predict_proba, model.predict_interval)
    )
    rows = []
    for target in model.schema_.targets:
        name, answer = target.name, answers[target.name]
        if pd.isna(best[name]):
            continue
        if target.classes:
            shown = target.classes[-1] if target.kind == "binary" else best[name]
            chance = chances[name, shown]
            words = f"{chance:.{0 if 0.01 < chance < 0.99 else 1}%} chance of {_label(target, shown)}"
        else:
            words = f"{best[name]:.1f} (90%: {ends[name, 'lower']:g} to {ends[name, 'upper']:g})"
        rows.append((name, words, "" if pd.isna(answer) else _label(target, answer)))
    return pd.DataFrame(rows, columns=["target", "predicted", "answered"])


def _label(target: Target, value: Label) -> str:
    if isinstance(value, str):
        return value
    return ("no", "yes")[target.classes.index(value)] if target.kind == "binary" else f"{value:g}"


def _loss(model: PartialMultiTask, X: pd.DataFrame, labels: pd.Series, known: pd.DataFrame | None) -> float:
    chances = model.predict_proba(X, known)[labels.name][labels.notna()]
    return float(
        -np.log(
            chances.to_numpy()[np.arange(len(chances)), chances.columns.get_indexer(labels.dropna())]
        ).mean()
    )


def demo(args: Namespace) -> None:
    guard(args, args.output, PAGE_SUFFIXES)
    if args.rows is not None and args.rows < FEWEST_ROWS:
        raise InputError(f"--rows must be at least {FEWEST_ROWS}")
    survey = pmtl_bayes.datasets.nhanes()
    order = np.random.default_rng(0).permutation(len(survey.X))[: args.rows]
    train, test = np.split(order, [round(TRAINING_SHARE * len(order))])
    X, y = survey.X.iloc[test], survey.y.iloc[test]
    print(textwrap.fill(f"Data: {survey.credit}", 100))
    _heading(
        f"Fitting {len(survey.targets)} targets from {len(survey.views)} views, on {len(train):,} people."
    )
    model = PartialMultiTask(views=survey.views, targets=survey.targets, random_state=0)
    model.fit(survey.X.iloc[train], survey.y.iloc[train])

    _heading(f"Scores on {len(test):,} other people. 'base' is the prediction for someone with no views.")
    print(readable(evaluate(model, X, y).reset_index()))

    had = pd.DataFrame({view: X[columns].notna().any(axis=1) for view, columns in survey.views.items()})
    for person in _people(had.sum(axis=1), y):
        lacking = [view for view in had if not had.at[person, view]]
        gaps = f"lacks {', '.join(lacking)}" if lacking else "has every view"
        _heading(f"Participant {person} {gaps}.")
        print(readable(_forecast(model, X.loc[[person]], y.loc[person])))

    binary = [target.name for target in model.schema_.targets if target.kind == "binary"]
    _heading("With known=, each answer is also given the person's other labels. The log loss:")
    losses = [
        (name, *(_loss(model, X, y[name], known) for known in (None, y.drop(columns=name))))
        for name in binary
    ]
    print(readable(pd.DataFrame(losses, columns=["target", "views alone", "with the other labels"])))

    model.report(X, y, args.output)
    _heading(f"Wrote {args.output}, with plots and diagnostics.")
