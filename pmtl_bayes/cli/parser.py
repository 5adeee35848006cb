"""The commands and their arguments. This module imports only the standard library."""

import argparse
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

TABLES = "CSV, TSV, Parquet or .xlsx"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pmtl-bayes: error: {message}; see `{self.prog} --help`\n")


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} must be a view's name, then =, then a value")
    return name, value


def _number(text: str, low: float, high: float, what: str) -> float:
    try:
        if low < float(text) < high:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} must be {what}")


def _probability(text: str) -> float:
    return _number(text, 0, 1, "between 0 and 1, such as 0.9")


def _cost(text: str) -> tuple[str, float]:
    view, cost = _pair(text)
    return view, _number(cost, 0, float("inf"), "a number above 0")


def _add_data(parser: Parser, *, ids: bool = True) -> None:
    parser.add_argument(
        "data", nargs="?", metavar="DATA", help="a table: text, Parquet, .xlsx, SPSS, Stata, SAS or .h5mu"
    )
    _add_repeated(parser, "--view", "NAME=FILE", "a view's own table, joined on the id column", type=_pair)
    if ids:
        parser.add_argument("--id", metavar="COLUMN", help="the column that names each row")
    parser.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help=". or , where 1.234 is in doubt"
    )


def _add_repeated(
    parser: Parser, flag: str, metavar: str, help: str, type: Callable[[str], object] = str
) -> None:
    parser.add_argument(
        flag, action="append", default=[], metavar=metavar, help=f"{help} (repeatable)", type=type
    )


def _add_spec(parser: Parser) -> None:
    parser.add_argument(
        "-s",
        "--spec",
        type=Path,
        default="pmtl.toml",
        metavar="FILE",
        help="the TOML file (default: pmtl.toml)",
    )


def _add_known(parser: Parser) -> None:
    parser.add_argument("--known", action="store_true", help="use the labels that the data has")


def _add_output(parser: Parser, help: str, default: str | None = None) -> None:
    shown = default or "the terminal"
    parser.add_argument(
        "-o", "--output", type=Path, default=default, metavar="FILE", help=f"{help} (default: {shown})"
    )


def build_parser() -> Parser:
    root = Parser(
        prog="pmtl-bayes",
        description="Predict several targets, with uncertainty, from rows that lack some of their views.",
        epilog="Start with `pmtl-bayes demo`, or on your own table with `pmtl-bayes init data.csv`.",
    )
    root.add_argument("--version", action="version", version=f"%(prog)s {version('pmtl-bayes')}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: str, help: str, *, model: bool = True) -> Parser:
        parser = commands.add_parser(name, help=help, description=f"{help[0].upper()}{help[1:]}.")
        parser.set_defaults(run=run)
        if model:
            parser.add_argument("model", type=Path, metavar="MODEL", help="a file that `fit` wrote")
        return parser

    demo = command("demo", "demo.demo", "fit the bundled NHANES survey and show the results", model=False)
    demo.add_argument("--rows", type=int, metavar="N", help="use only N of the participants, for speed")
    _add_output(demo, "the report", "pmtl-bayes-demo.html")

    init = command("init", "training.init", "draft the TOML file of views and targets", model=False)
    _add_data(init)
    _add_repeated(init, "--target", "COLUMN", "a column or pattern to predict")
    _add_output(init, "the TOML file, which must be new", "pmtl.toml")

    fit = command("fit", "training.fit", "fit a model and save it", model=False)
    _add_data(fit, ids=False)
    _add_spec(fit)
    _add_output(fit, "the model file", "model.pmtl")

    check = command("validate", "training.validate", "cross-validate the whole fit", model=False)
    _add_data(check, ids=False)
    _add_spec(check)
    check.add_argument(
        "--cv", default="5", metavar="FOLDS", help="a number, or a column to leave out a level at a time"
    )
    check.add_argument("--by", metavar="COLUMN", help="split the scores by a column, or by `views`")
    _add_output(check, TABLES)

    predict = command("predict", "answers.predict", "predict every target, with probabilities and intervals")
    _add_data(predict)
    _add_known(predict)
    predict.add_argument(
        "--risk-intervals", action="store_true", help="add the ends of each probability's interval"
    )
    _add_repeated(predict, "--time", "TIME", "add the probability of no event by then", type=float)
    predict.add_argument("--prob", type=_probability, default=0.9, help="of each interval (default: 0.9)")
    _add_output(predict, TABLES)

    impute = command("impute", "answers.impute", "fill the gaps in the views")
    _add_data(impute)
    _add_known(impute)
    how = impute.add_mutually_exclusive_group()
    how.add_argument("--intervals", action="store_true", help="add the ends of each number's interval")
    how.add_argument(
        "--draws", type=int, metavar="N", help="stack N completed tables, drawn given the data's labels"
    )
    impute.add_argument("--prob", type=_probability, help="of each interval (default: 0.9)")
    impute.add_argument("--seed", type=int, default=0, help="for the draws (default: 0)")
    _add_output(impute, TABLES)

    evaluate = command("evaluate", "answers.evaluate", "score labelled rows, beside the training base rate")
    _add_data(evaluate)
    _add_output(evaluate, TABLES)

    ask = command("next-view", "answers.next_view", "rank each row's missing views by information per cost")
    _add_data(ask)
    _add_known(ask)
    _add_repeated(ask, "--cost", "VIEW=COST", "a view's cost, in place of the TOML file's", type=_cost)
    _add_repeated(ask, "--target", "NAME", "a target that matters; all, if none is named")
    ask.add_argument(
        "--worth", action="store_true", help="give what each view is worth to each target instead"
    )
    _add_output(ask, TABLES)

    mapping = command("correspondence", "answers.correspondence", "map one target's classes to another's")
    mapping.add_argument("a", metavar="A", help="the target whose class is given")
    mapping.add_argument("b", metavar="B", help="the target whose classes are predicted")
    mapping.add_argument("--prob", type=_probability, default=0.9, help="of each interval (default: 0.9)")
    mapping.add_argument("--plot", type=Path, metavar="FILE", help="draw a heat map: .png, .svg or .pdf")
    _add_output(mapping, TABLES)

    why = command("explain", "answers.explain", "split each row's prediction into Shapley values")
    _add_data(why)
    why.add_argument("--target", required=True, metavar="NAME", help="the target to explain")
    why.add_argument("--by", choices=["column", "view"], default="column", help="(default: column)")
    _add_output(why, TABLES)

    change = command("effects", "answers.effects", "give the mean effect of each column on each prediction")
    _add_data(change)
    _add_repeated(change, "--column", "NAME", "a column or pattern; all, if none is named")
    change.add_argument("--prob", type=_probability, default=0.9, help="of each interval (default: 0.9)")
    _add_output(change, TABLES)

    factors = command("factors", "answers.factors", "place each row on a preset's factors")
    _add_data(factors)
    which = factors.add_mutually_exclusive_group()
    which.add_argument("--loadings", action="store_true", help="give each column's loadings instead")
    which.add_argument("--variance", action="store_true", help="give each view's variance explained instead")
    _add_output(factors, TABLES)

    update = command("recalibrate", "answers.recalibrate", "update a model on a new site's few labelled rows")
    _add_data(update)
    _add_output(update, "the new model file", "recalibrated.pmtl")

    report = command("report", "answers.report", "write an HTML page of scores, plots and diagnostics")
    _add_data(report)
    _add_output(report, "the page", "pmtl-bayes-report.html")
    return root


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    return build_parser().parse_args(argv)
