"""The commands that start from the data: `init` and `fit`."""

from argparse import Namespace
from dataclasses import replace

import pmtl_bayes
from pmtl_bayes.atomic import atomic_path
from pmtl_bayes.cli.console import say
from pmtl_bayes.cli.io import data_paths, guard
from pmtl_bayes.data.files.draft import draft_spec
from pmtl_bayes.data.files.spec import KEYS, read_spec
from pmtl_bayes.data.files.training import read_training
from pmtl_bayes.errors import InputError


def init(args: Namespace) -> None:
    guard(args, args.output)
    if args.output.exists():
        raise InputError(f"{args.output} exists and may hold your edits; delete it, or name another with -o")
    text = draft_spec(data_paths(args), args.target, args.id, args.decimal)
    with atomic_path(args.output) as draft:
        draft.write_text(text, "utf-8")
    say(f"wrote {args.output}; check its views and targets, then run `pmtl-bayes fit`")


def fit(args: Namespace) -> None:
    guard(args, args.output)
    if not args.spec.exists():
        raise InputError(
            f"{args.spec}: no such file; draft one with `pmtl-bayes init`, or name it with --spec"
        )
    model = pmtl_bayes.PartialMultiTask()
    spec = read_spec(args.spec, [option for option in model.get_params() if option not in KEYS])
    training = read_training(data_paths(args), replace(spec, decimal=args.decimal or spec.decimal))
    model.set_params(**training.options).fit(training.data.X, training.data.y, groups=training.groups)
    model.metadata_ = training.metadata | {"decimal": spec.decimal}
    model.save(args.output)
    say(f"wrote {args.output}")
    print(model)
