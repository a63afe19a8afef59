"""`calibrant sets`, and the files it reads."""

import numpy as np
import pandas as pd
import pytest

from calibrant import PredictionSets
from calibrant.classification.logit_files import read_labelled
from calibrant.cli import main
from calibrant.io.tables.read import read_table

NAMES = np.array(["cat", "dog", "=fox", "y"])


@pytest.fixture
def files(generate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logits, labels = generate(300, 4)
    np.savez("known.npz", logits=logits[:200], labels=labels[:200])
    np.savez("new.npz", logits=logits[200:])
    table = pd.DataFrame(logits, columns=NAMES)
    table.insert(0, "id", [f"{row:03}" for row in range(300)])
    table[:200].assign(label=NAMES[labels[:200]]).to_csv("known.csv", index=False)
    table[200:].assign(id=table["id"][:100].to_numpy()).to_csv("new.csv", index=False)
    return logits[:200], labels[:200], logits[200:]


def sets(*arguments):
    return main(["sets", *arguments])


def expected(files, *groups, **options):
    logits, labels, new = files
    return PredictionSets(**options).fit(logits, labels, *groups).predict(new)


def test_arrays_give_the_librarys_sets(files):
    flags = ["--alpha", "0.2", "--score", "APS", "--scaling", "none", "--allow-empty"]
    assert sets("known.npz", "new.npz", *flags, "--out", "out.npz") == 0
    wanted = expected(files, alpha=0.2, score="aps", scaling=None, allow_empty=True)
    np.testing.assert_array_equal(np.load("out.npz")["sets"], wanted)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_tables_keep_ids_and_name_classes(files, suffix):
    assert sets("known.csv", "new.csv", "--score", "aps", "--out", f"out.{suffix}") == 0
    out, wanted = read_table(f"out.{suffix}"), expected(files, score="aps")
    assert list(out) == ["id", "set", "set_size"]
    assert out["id"].iloc[7] == "007"
    assert out["set"].tolist() == ["|".join(NAMES[row]) for row in wanted]
    assert out["set_size"].astype(int).tolist() == wanted.sum(axis=1).tolist()


def test_columns_go_by_name_in_any_order_and_case(files):
    new = read_table("new.csv")[["y", "dog", "id", "cat", "=fox"]].assign(age="63")
    new.rename(columns=str.upper).to_csv("other.csv", sep=";", index=False)
    assert sets("known.csv", "other.csv", "--wide", "--out", "out.csv") == 0
    out = pd.read_csv("out.csv")
    np.testing.assert_array_equal(out[[f"in_{name}" for name in NAMES]], expected(files))
    assert (out["AGE"] == 63).all()


def test_numbered_columns_are_put_in_order(generate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logits, labels = generate(200, 12)
    np.savez("known.npz", logits=logits, labels=labels)
    table = pd.DataFrame(logits).add_prefix("logit_").assign(age=40).sort_index(axis=1)
    table.to_parquet("new.parquet")
    assert sets("known.npz", "new.parquet", "--out", "out.npz") == 0
    np.testing.assert_array_equal(np.load("out.npz")["sets"], expected((logits, labels, logits)))


def test_a_patient_column_groups_the_rows(files):
    patients = np.arange(200) // 5 + 100
    read_table("known.csv").assign(**{"Patient ID": patients}).to_csv("by.csv", index=False)
    assert sets("by.csv", "new.csv", "--out", "out.npz") == 0
    np.testing.assert_array_equal(np.load("out.npz")["sets"], expected(files, patients))
    assert (expected(files, patients) != expected(files)).any()


def test_saved_sets_serve_as_calibration(files, capsys):
    sets("known.csv", "new.csv", "--alpha", "0.2", "--out", "first.csv", "--save", "fit.json")
    assert sets("fit.json", "new.csv", "--out", "second.csv") == 0
    assert read_table("first.csv").equals(read_table("second.csv"))
    assert sets("fit.json", "new.csv", "--alpha", "0.1", "--out", "third.csv") == 1
    assert "was fitted with alpha 0.2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(dog=t["dog"].mask(t.index == 9, "")), "column 'dog', row 9"),
        (lambda t: t.assign(dog=t["dog"].mask(t.index == 9, "inf")), "row 9 has a logit of plus"),
        (lambda t: t.assign(label=t["label"].mask(t.index == 9, "SECRET")), "row 9 has a label"),
        (lambda t: t.assign(label=t["label"].mask(t.index == 9, "N/A")), "marked as missing"),
        (lambda t: t.drop(columns=["label", "y"]), "no column named 'label'"),
        (lambda t: t.assign(age=t.index + 20), "whether column 'age' is a class"),
        (lambda t: t.assign(wolf=0.5), "whether column 'wolf' is a class"),
        (lambda t: t.head(5).assign(label=[*NAMES, "cat"]), "needs at least 9 calibration rows"),
    ],
)
def test_a_bad_table_gets_one_message(files, capsys, tmp_path, change, message):
    change(read_table("known.csv")).to_csv("bad.csv", index=False)
    assert sets("bad.csv", "new.csv", "--out", "out.csv") == 1
    printed = capsys.readouterr().err
    assert message in printed
    assert "SECRET" not in printed
    assert not (tmp_path / "out.csv").exists()


def test_bad_files_get_one_message(files, capsys, tmp_path):
    np.savez("pickled.npz", logits=np.array([{}], dtype=object), labels=[0])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "known.npz").read_bytes()[:999])
    for known, out, message in [
        ("pickled.npz", "out.csv", "holds Python objects"),
        ("cut.npz", "out.csv", "damaged"),
        ("new.npz", "out.csv", "no array named 'labels'"),
        ("absent.npz", "out.csv", "No such file"),
        ("known.npz", "new.npz", "would be overwritten"),
        ("known.npz", "out.txt", "must end in"),
    ]:
        assert sets(known, "new.npz", "--out", out) == 1
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("covariate", [np.linspace(20.5, 90.5, 200), np.arange(200) % 2])
def test_a_covariate_is_never_taken_for_a_class(files, covariate, capsys):
    logits, labels, _ = files
    table = pd.DataFrame(logits, columns=list("abcd")).assign(label=labels)
    table.insert(0, "covariate", covariate)
    table.to_csv("known.csv", index=False)
    assert sets("known.csv", "known.csv", "--out", "out.csv") == 1
    assert "logit_NAME" in capsys.readouterr().err


@pytest.mark.parametrize("column", ["MRN", "subject", "patient_id"])
def test_a_patient_is_one_group_however_spelled(files, column, tmp_path):
    ids = [*map(str, range(100)), *(f"{patient:04}" for patient in range(100))]
    read_table("known.csv").assign(**{column: ids}).to_csv("known.csv", index=False)
    groups = read_labelled(tmp_path / "known.csv").groups
    assert len(set(groups)) == 100
    np.testing.assert_array_equal(groups[:100], groups[100:])


def test_the_command_says_which_method_is_in_use_and_why(files, capsys):
    assert sets("known.npz", "new.npz", "--alpha", "0.05", "--out", "out.npz") == 0
    said = capsys.readouterr().out
    assert "LAC at temperature 1; 0 rows tuned, 200 calibrated. The rows are too few" in said
