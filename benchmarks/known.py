"""The board of known labels: each discrete target, given a row's views and its other discrete labels.

    uv run python benchmarks/known.py FOLDER  # one fit of the product, over the peer in known.csv
    uv run python benchmarks/known.py FOLDER --peer  # needs lightgbm

The peer is the tuned LightGBM of peers.py, refitted for each target with the other labels as columns.
So it serves one question a fit, and its answers do not form a joint distribution.
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import board
import numpy as np
import pandas as pd

NAMES = ["emotions", "yeast", "myocardial", "physionet2012", "nhanes2017", "cces2016"]


def load(name: str, folder: Path) -> board.Case:
    case = board.load(name, 0, folder)
    kept = {t: kind for t, kind in case.targets.items() if kind in board.DISCRETE}
    return replace(case, targets=kept, y_train=case.y_train[list(kept)], y_test=case.y_test[list(kept)])


def product(case: board.Case) -> float:
    from pmtl_bayes import PartialMultiTask

    model = PartialMultiTask(case.views, case.targets, missingness="informative", random_state=0)
    model.fit(case.X_train, case.y_train)
    proba = {t: model.predict_proba(case.X_test, known=case.y_test.drop(columns=t))[t] for t in case.targets}
    return board.score(case, pd.concat(proba, axis=1), None)["log_loss"]


def peer(case: board.Case) -> float:
    import peers

    losses = []
    for target, kind in case.targets.items():
        train, test = (y.drop(columns=target).add_prefix("known_") for y in (case.y_train, case.y_test))
        one = replace(
            case, targets={target: kind}, X_train=case.X_train.join(train), X_test=case.X_test.join(test)
        )
        losses.append(board.score(one, *peers.lightgbm(one))["log_loss"])
    return float(np.mean(losses))


def compare(names: list[str], folder: Path, peers: Path = board.HERE / "known.csv") -> list[float]:
    theirs, ratios = pd.read_csv(peers, index_col="set")["log_loss"], []
    for name in names:
        ours = product(load(name, folder))
        ratios.append(ours / theirs[name])
        print(f"{name:16}{ours:8.4f}  peer {theirs[name]:8.4f}  ratio {ratios[-1]:5.3f}", flush=True)
    return ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds the data sets")
    parser.add_argument("names", nargs="*", metavar="set", help=", ".join(NAMES))
    parser.add_argument("--peer", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.peer:
        for name in args.names or NAMES:
            print(name, f"{peer(load(name, args.folder)):.4f}", sep=",", flush=True)
    else:
        ratios = compare(args.names or NAMES, args.folder)
        print(f"geometric mean {np.exp(np.log(ratios).mean()):.3f}, worst {max(ratios):.3f}")
