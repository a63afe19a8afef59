import numpy as np
import pandas as pd
import pytest

from calibrant.generators.table import import_samples, refuse_copied_references
from calibrant.io.artifacts import read_parquet

TABLE = pd.DataFrame(
    {
        "Study": ["007", "8", "007", "8", "trained", "trained"],
        "Text": ["Clear lungs.", "", "Mild edema is seen.", "=1+1", "a", "b"],
    }
)


@pytest.fixture
def imported(tmp_path):
    def imported_(table, held_out=("8", "9", "007")):
        table.to_csv(tmp_path / "own.csv", index=False)
        counts = import_samples(tmp_path / "own.csv", held_out, tmp_path)
        return read_parquet(tmp_path / "samples.parquet"), counts

    return imported_


def test_held_out_studies_are_kept_in_their_order_and_the_rest_counted(imported):
    samples, counts = imported(TABLE)
    assert samples["study_id"].tolist() == ["8", "8", "007", "007"]
    assert samples["text"].tolist() == ["", "=1+1", "Clear lungs.", "Mild edema is seen."]
    assert samples["sample"].tolist() == [0, 1, 0, 1]
    assert samples["n_tokens"].tolist() == [0, 1, 2, 4]
    assert samples["log_likelihood"].isna().all()
    assert counts == {"studies": 2, "studies_not_held_out": 1, "held_out_without_samples": 1}


def test_an_unfinished_draft_is_marked_for_the_gate(imported):
    samples, _ = imported(TABLE.assign(Finished=["FALSE", "yes", "1", "0", "1", "1"]))
    assert samples["finished"].tolist() == [True, False, False, True]
    assert imported(TABLE)[0]["finished"].all()
    with pytest.raises(ValueError, match="'finished', row 2"):
        imported(TABLE.assign(finished="length"))


def test_a_sample_column_orders_them(imported):
    samples, _ = imported(TABLE.assign(sample=[2, 1, 1, 2, 1, 2]))
    assert samples["text"].tolist()[2:] == ["Mild edema is seen.", "Clear lungs."]


@pytest.mark.parametrize(
    "column", [{"likelihood": 0.25}, {"likelihood": np.log(0.25)}, {"LogProb": np.log(0.25)}]
)
def test_likelihoods_or_their_logarithms(imported, column):
    assert np.allclose(imported(TABLE.assign(**column))[0]["log_likelihood"], np.log(0.25))


def test_a_verdict_is_read_from_the_first_sample(imported, tmp_path):
    imported(TABLE.assign(aligned=["yes", "no", "", "yes", "", ""]))
    verdicts = read_parquet(tmp_path / "verdicts.parquet")
    assert verdicts.to_dict("list") == {"study_id": ["8", "007"], "aligned": [False, True]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(index=1), "row 4.*same number of samples"),
        (TABLE.drop(columns="Text"), "no column named 'text'"),
        (TABLE.assign(Study="unknown"), "none of the 3 held-out studies"),
        (TABLE.assign(likelihood=3.5), "probability, or its logarithm"),
        (TABLE.assign(log_likelihood=0.5), "above 0"),
        (TABLE.assign(likelihood=[-1, None] * 3), "row 3.*empty"),
        (TABLE.assign(aligned=["", "no", "yes", "", "", ""]), "row 2.*needs a verdict"),
    ],
)
def test_bad_tables_are_named(imported, table, message):
    with pytest.raises(ValueError, match=message):
        imported(table)


def test_references_are_never_taken_for_drafts(imported):
    with pytest.raises(ValueError, match="text"):
        imported(TABLE.rename(columns={"Text": "report"}))
    studies = pd.DataFrame({"study_id": list("abcdefghijkl")})
    studies["report"] = "Finding " + studies["study_id"] + "."
    samples = studies.assign(sample=0, text=studies["report"].str.upper())
    with pytest.raises(ValueError, match="12 of 12 drafts"):
        refuse_copied_references(samples, studies)
    refuse_copied_references(samples.assign(text="Normal."), studies.assign(report="Normal."))
