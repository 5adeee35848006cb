"""The experiment of He et al. on its nine public sets, with their Table 2 beside the result.

    uv run python benchmarks/paper.py FOLDER
    uv run python benchmarks/paper.py FOLDER --sets emotions yeast --splits 10 --rows 0 --search

Each split draws new random maps, new missing views and a new 30% of test rows. See docs/gpmt.md.
"""

import argparse
import sys
import time
import warnings
from dataclasses import replace
from itertools import product
from pathlib import Path

import board
import numpy as np
import pandas as pd
from rivals import RIVALS, standardised
from scipy.stats import ttest_rel

from pmtl_bayes import DataWarning, PartialMultiTask
from pmtl_bayes.metrics import exam_accuracy, one_error
from pmtl_bayes.search import grid_search

PRESETS = {"GPMT-U": "gpmt-u", "GPMT-I": "gpmt-i", "GPMT": "gpmt", "default": None}
COLUMNS = [*RIVALS, *PRESETS]
BETTER = {"Exam-Acc (labels)": 1, "Exam-Acc (recall)": 1, "one-error": -1}
# Table 2 in thousandths: Exam-Acc, then one-error, each for HEGS, MTMR, MTDA, GPMT-U, GPMT-I and GPMT.
TABLE_2 = {
    "cal500": ((839, 734, 775, 815, 867, 823), (74, 195, 113, 86, 41, 57)),
    "emotions": ((619, 715, 762, 795, 817, 848), (247, 155, 181, 139, 112, 98)),
    "genbase": ((536, 642, 668, 639, 687, 755), (290, 224, 202, 196, 201, 107)),
    "medical": ((516, 722, 697, 716, 683, 763), (279, 227, 245, 214, 263, 197)),
    "enron": ((503, 693, 761, 712, 722, 801), (292, 201, 147, 154, 129, 114)),
    "yeast": ((727, 738, 784, 793, 762, 827), (188, 156, 119, 53, 82, 46)),
    "slashdot": ((486, 557, 620, 637, 682, 714), (414, 329, 224, 206, 216, 191)),
    "corel5k": ((616, 695, 733, 793, 820, 803), (303, 257, 172, 156, 91, 137)),
    "delicious": ((543, 638, 611, 606, 612, 718), (289, 185, 198, 202, 214, 136)),
}


def positive_scores(case, column, args):
    """(test rows, labels): the probability of 1, or a rival's score."""
    if column in RIVALS:
        blocks = ([X[names].to_numpy() for names in case.views.values()] for X in (case.X_train, case.X_test))
        train, test = standardised(*blocks)
        return RIVALS[column](train, case.y_train.to_numpy(float), test)
    model = PartialMultiTask(case.views, case.targets, preset=PRESETS[column], progress=False)
    if model.preset:
        model.set_params(inference=args.inference, latent_size=args.latent_size or None)
    if model.preset and args.search:
        model = grid_search(model, case.X_train, case.y_train).model
    else:
        model.fit(case.X_train, case.y_train)
    ones = pd.MultiIndex.from_product([case.targets, [1]])
    return model.predict_proba(case.X_test).reindex(columns=ones, fill_value=0).to_numpy()


def measure(case, scores):
    both = np.stack([1 - scores, scores], axis=-1).reshape(len(scores), -1)
    proba = pd.DataFrame(both, case.y_test.index, pd.MultiIndex.from_product([case.targets, [0, 1]]))
    accuracies = [exam_accuracy(case.y_test, proba, reading) for reading in ("labels", "recall")]
    return dict(zip(BETTER, [*accuracies, one_error(case.y_test, proba)], strict=True))


def run(args):
    """A row for each set, split and column. Those already in the file `--keep` are not run again."""
    kept = args.keep and args.keep.exists()
    found = pd.read_csv(args.keep).to_dict("records") if kept else []
    size = {name: getattr(args, name) for name in ("rows", "test_rows", "latent_size", "inference", "search")}
    if any(row[name] != value for row in found for name, value in size.items()):
        sys.exit(f"{args.keep} holds results under other options")
    for split, name in product(range(args.splits), args.sets):
        done = {row["column"] for row in found if (row["set"], row["split"]) == (name, split)}
        if not (columns := [column for column in COLUMNS if column not in done]):
            continue
        start, case = time.process_time(), board.load(name, split, args.folder)
        train, test = slice(args.rows or None), slice(args.test_rows or None)
        case = replace(case, X_train=case.X_train.iloc[train], y_train=case.y_train.iloc[train])
        case = replace(case, X_test=case.X_test.iloc[test], y_test=case.y_test.iloc[test])
        for column in columns:
            scores = measure(case, positive_scores(case, column, args))
            found.append({"set": name, "split": split, "column": column} | scores | size)
        if args.keep:
            pd.DataFrame(found).to_csv(args.keep, index=False)
        print(f"{name}, split {split}: {time.process_time() - start:.0f} CPU s", flush=True)
    return pd.DataFrame([row for row in found if row["set"] in args.sets and row["split"] < args.splits])


def verdict(gain):
    """Whether GPMT wins (0), ties (1) or loses (2) a paired t-test at 95%, from its gain in each split."""
    if len(gain) < 2 or not gain.any():
        return 1
    significant = np.ptp(gain) < 1e-12 or ttest_rel(gain, 0 * gain).pvalue < 0.05
    return (0 if gain.mean() > 0 else 2) if significant else 1


def number(value):
    return f"{value:.3f}".removeprefix("0")


def report(found, metric):
    """One Markdown table, with the published value in brackets."""
    lines, counts = [["set", *COLUMNS], ["---"] * (1 + len(COLUMNS))], np.zeros((len(COLUMNS), 3), int)
    for name, part in found.groupby("set", sort=False):
        scores = part.pivot(index="split", columns="column", values=metric)
        published = dict(zip(COLUMNS[1:-1], TABLE_2[name][metric == "one-error"], strict=True))
        lines.append([name])
        for c, column in enumerate(COLUMNS):
            outcome = verdict(BETTER[metric] * (scores["GPMT"] - scores[column]).to_numpy())
            counts[c, outcome] += 1
            spread = f" ± {number(scores[column].std())}" if len(scores) > 1 else ""
            beside = f" [{number(published[column] / 1000)}]" if column in published else ""
            lines[-1].append(number(scores[column].mean()) + spread + (" •", "", " ◦")[outcome] + beside)
    totals = zip(COLUMNS, counts, strict=True)
    lines.append(["GPMT's win/tie/loss", *("" if c == "GPMT" else "/".join(map(str, n)) for c, n in totals)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds NAME.npz for each set")
    parser.add_argument("--sets", nargs="+", choices=list(TABLE_2), default=list(TABLE_2))
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument(
        "--rows", type=int, default=1000, help="most training rows, for every column; 0 for all"
    )
    parser.add_argument("--test-rows", type=int, default=0, help="most test rows; 0 for all")
    parser.add_argument("--keep", type=Path, help="a CSV file of results, to resume from and add to")
    parser.add_argument("--latent-size", type=int, default=100, help="z; 0 for the preset's own choice")
    parser.add_argument("--inference", choices=["svi", "map", "bgd"], default="svi", help="of the presets")
    parser.add_argument("--search", action="store_true", help="run the paper's grid search in every split")
    args = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)  # rare labels, and views that are maps of each other
    found = run(args)
    print(
        f"\nMean ± sd over {args.splits} splits, on at most {args.rows or 'all the'} training rows "
        f"and {args.test_rows or 'all the'} test rows."
        f"\nPresets: {args.inference}, z = {args.latent_size or 'default'}, "
        f"λ1 and λ2 {'searched' if args.search else 'at their defaults'}."
        "\n[ ] Table 2 of the paper. * Written from the paper's description, not the authors' code."
        "\n• GPMT is better, and ◦ it is worse, by a paired t-test at 95%."
    )
    for metric in BETTER:
        print(f"\n{metric}\n\n{report(found, metric)}")


if __name__ == "__main__":
    main()
