"""Data that comes with the package."""

import json
from dataclasses import dataclass
from importlib.resources import files

import pandas as pd


@dataclass(frozen=True)
class Dataset:
    """Features and labels, with the `views` and `targets` that describe them."""

    X: pd.DataFrame
    y: pd.DataFrame
    views: dict[str, list[str]]
    targets: dict[str, str]
    credit: str


def nhanes() -> Dataset:
    """The 2017-2018 US National Health and Nutrition Examination Survey: 8,366 people, 17 views, 8 targets.

    All ages are included, so many views and labels are missing by eligibility. Targets are self-reported:
    borderline diabetes counts as 0, `general_health` runs from 0 (poor) to 4 (excellent), and `phq9` is the
    sum of nine items (0 to 27). Codes for "refused" and "don't know" are NaN. Rows carry no survey weights.
    """
    folder = files(__name__)
    about = json.loads((folder / "nhanes2017.json").read_text(encoding="utf-8"))
    with (folder / "nhanes2017.parquet").open("rb") as stored:
        table = pd.read_parquet(stored).reset_index(drop=True)
    features = [column for columns in about["views"].values() for column in columns]
    return Dataset(table[features], table[list(about["targets"])], **about)
