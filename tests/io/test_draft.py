import tomllib

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes.io.draft import draft_spec


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 5)), columns=["age", "hdl", "ldl", 'fat "%"', "risk"])
    frame.loc[:20, ["hdl", "ldl"]] = frame.loc[30:, 'fat "%"'] = np.nan
    frame.insert(0, "patient_id", range(60))
    return frame.assign(note=[f"seen on day {day}" for day in range(60)], sick=rng.choice(["no", "yes"], 60))


def test_a_draft_groups_columns_by_their_gaps_and_can_be_fitted(frame, save, learn):
    paths = {None: save(frame.to_csv(index=False))}
    text = draft_spec(paths, ["sick", "RISK"], None, None)
    draft = tomllib.loads(text)
    assert draft["id"] == "patient_id"
    assert list(draft["views"].values()) == [["age"], ["hdl", "ldl"], ['fat "%"']]
    assert [target.kind for target in learn(paths, text)[0].targets] == ["binary", "real"]


def test_a_guessed_target_and_a_bad_cell_are_pointed_out(frame, save):
    frame["age"] = frame["age"].astype(object).mask(frame.index == 3, "unknown")
    text = draft_spec({None: save(frame.to_csv(index=False))}, [], None, None)
    assert tomllib.loads(text)["targets"] == {"sick": "binary"}
    assert "is a guess" in text and "row 5" in text


def test_prefixes_and_files_name_the_views(save):
    genes = [f"rna_{number}" for number in range(12)]
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(5, 15)), columns=[*genes, "lab.a", "lab.b", "y"]
    )
    paths = {None: save(frame.rename_axis("id").to_csv()), "scan": save("id,fat\n0,1.5\n3,2.5\n", "s.csv")}
    views = tomllib.loads(draft_spec(paths, ["y"], None, None))["views"]
    assert views == {"rna": ["rna_*"], "lab": ["lab.a", "lab.b"], "scan": ["fat"]}
