import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.special import expit

from calibrant import Selector, certify_threshold, select
from calibrant.cli import main
from calibrant.io.tables.read import read_table


def rows(size, seed):
    rng = np.random.default_rng(seed)
    score = rng.normal(size=size).round(4)
    aligned = (rng.random(size) < expit(1 + 3 * score)).astype(int)
    patients = [f"{seed}-{at}" for at in rng.integers(size // 2, size=size)]
    return pd.DataFrame({"score": score, "aligned": aligned, "Patient ID": patients})


KNOWN, TRUTH = rows(600, 0), rows(200, 1)
NEW = TRUTH.drop(columns="aligned")
FEATURES = ["--features", "margin", "noise"]


def as_features(table):
    extra = {"noise": np.cos(np.arange(len(table))), "study_id": range(len(table)), "note": "text"}
    return table.rename(columns={"score": "margin"}).assign(**extra)


@pytest.fixture
def command(tmp_path, capsys):
    def command_(known, new, *options, out="out.csv"):
        known.to_csv(tmp_path / "known.csv", index=False)
        new.to_csv(tmp_path / "new.csv", index=False)
        paths = [str(tmp_path / name) for name in ("known.csv", "new.csv", out)]
        status = main(["select", *paths[:2], "--alpha", "0.1", "--out", paths[2], *options])
        said = capsys.readouterr()
        if status:
            assert said.err.count("\n") == 1 and not (tmp_path / "out.csv").exists()
            return None, said.err
        return read_table(paths[2]).astype({"p_value": float, "selected": int}), said.out

    return command_


def test_it_equals_the_library_and_finds_the_patients(command):
    table, said = command(KNOWN, NEW)
    expected = select(
        KNOWN["score"],
        KNOWN["aligned"],
        NEW["score"],
        0.1,
        KNOWN["Patient ID"],
        candidate_groups=NEW["Patient ID"],
    )
    assert list(table.columns) == [*NEW.columns, "p_value", "selected"]
    assert table["p_value"].tolist() == expected.p_values.tolist()
    assert table["selected"].tolist() == expected.selected.tolist()
    assert said.startswith(f"{expected.selected.sum()} of 200 passed")


@pytest.mark.parametrize("spelling", [("FALSE", "TRUE"), ("no", "Yes"), ("0.0", "1.0")])
def test_spellings_of_aligned(command, spelling):
    typed = KNOWN.assign(aligned=np.array(spelling)[KNOWN["aligned"]])
    assert command(typed, NEW)[0].equals(command(KNOWN, NEW)[0])


@pytest.mark.parametrize("out", ["out.csv", "out.xlsx", "out.parquet"])
def test_ids_come_back_as_typed_and_stay_text(command, tmp_path, out):
    ids = ["007", "=1+1", "1e5", "NA"]
    table, _ = command(KNOWN, NEW[:4].assign(id=ids), out=out)
    assert table["id"].tolist() == ids
    if out.endswith("csv"):
        assert ",=1+1" not in (tmp_path / out).read_text()
    if out.endswith("xlsx"):
        assert {c.data_type for c in openpyxl.load_workbook(tmp_path / out).active["C"]} == {"s"}


def test_strata_are_controlled_apart(command):
    site = np.where(np.arange(600) % 2, "North", "south")
    known = KNOWN.assign(site=site, aligned=KNOWN["aligned"] * (site == "North"))
    table, said = command(known, NEW.assign(site=np.char.upper(site[:200])), "--strata", "site")
    passed = table.groupby("site")["selected"].sum()
    assert passed["SOUTH"] == 0 < passed["NORTH"]
    assert "Nothing passed in stratum 'south'" in said


def test_delta_decides_by_the_certified_threshold(command):
    threshold = certify_threshold(KNOWN["score"], KNOWN["aligned"], 0.1, 0.05, KNOWN["Patient ID"])
    table, said = command(KNOWN, NEW[["score"]], "--delta", "0.05")
    assert table["selected"].tolist() == (NEW["score"] >= threshold).tolist()
    assert "The candidates have no patient column" in said
    assert str(threshold) in said and table["selected"].any()


@pytest.mark.parametrize("options", [[], ["--delta", "0.1"]], ids=["BH", "threshold"])
def test_only_a_patients_first_rows_count_on_both_sides(command, options):
    pairs = KNOWN.assign(**{"Patient ID": np.arange(600) // 2})
    later = pd.DataFrame({"score": [9] * 100, "aligned": 0, "Patient ID": 0})
    new = pd.DataFrame({"score": [9] * 30, "patient": ["frequent"] * 10 + list("abcdefghij") * 2})
    table, said = command(pd.concat([pairs, later]), new, *options)
    assert table["selected"].tolist() == [1] * 2 + [0] * 8 + [1] * 20
    assert "up to 2, in both tables" in said and "not passed: 8." in said


def test_patients_may_repeat_only_as_far_as_calibration_shows(command):
    new = pd.DataFrame({"score": [9] * 3, "patient": ["a", "a", "b"]})
    assert command(KNOWN[["score", "aligned"]], new)[0]["selected"].tolist() == [1, 0, 1]


@pytest.mark.parametrize("predictor", ["logistic", "forest", "xgboost", "auto"])
def test_only_the_named_features_are_fitted(command, predictor):
    table, said = command(as_features(KNOWN), as_features(NEW), *FEATURES, "--predictor", predictor)
    passed = TRUTH["aligned"][table["selected"].to_numpy(bool)]
    assert len(passed) > 60 and passed.mean() > 0.8
    assert "with: margin, noise." in said


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("predictor", ["logistic", "auto"])
def test_training_rows_of_one_kind(command, aligned, predictor):
    known = as_features(KNOWN).assign(aligned=aligned)
    table, said = command(known, as_features(NEW), *FEATURES, "--predictor", predictor)
    assert (table["selected"] == aligned).all() and "all scores are equal" in said


def test_an_own_split_is_kept_and_its_training_patients_are_not_passed(command):
    trains = KNOWN["Patient ID"].str[-1] < "3"
    known = KNOWN.assign(split=np.where(trains, "Train", "calibration"))
    returning = known[trains][:5][NEW.columns].assign(score=9)
    table, said = command(known, pd.concat([NEW, returning]))
    assert table["selected"][:200].tolist() == command(KNOWN[~trains], NEW)[0]["selected"].tolist()
    assert not table["selected"][200:].any() and "patient trained: 5" in said


def test_when_nothing_passes_it_says_why(command):
    table, said = command(KNOWN[:5].assign(aligned=1, **{"Patient ID": range(5)}), NEW)
    assert not table["selected"].any()
    assert "4 more labelled studies" in said and "within reach is 0.167" in said


def test_no_candidates(command):
    assert command(as_features(KNOWN), as_features(NEW)[:0], *FEATURES)[0].empty


@pytest.mark.parametrize(
    ("known", "new", "options", "message"),
    [
        (KNOWN.assign(split=["train", "calibration"] * 300), NEW, [], "both calibration and train"),
        (KNOWN.assign(split=["trn", "cal"] * 300), NEW, [], "one of training, train, tuning"),
        (KNOWN.assign(split=["calibration", "SECRET"] * 300), NEW, [], "'split', row 3"),
        (as_features(KNOWN), as_features(NEW), [], "with --features"),
        (KNOWN.drop(columns="aligned"), NEW, [], "no column named 'aligned'"),
        (KNOWN, NEW.drop(columns="score"), [], "new.csv has no column named 'score'"),
        (KNOWN, NEW.assign(score=["SECRET", *NEW["score"][1:]]), [], "row 2"),
        (KNOWN.assign(**{"Patient ID": ""}), NEW, [], "the patient is missing"),
        (KNOWN.assign(stratum="a"), NEW, [], "new.csv has no column named 'stratum'"),
        (KNOWN, NEW.assign(selected=1), [], "already has"),
        (KNOWN[:0], NEW, [], "no rows"),
        (KNOWN, NEW, ["--patient", "who"], "no column named 'who'"),
        (KNOWN, NEW, ["--alpha", "5"], "between 0 and 1"),
        (as_features(KNOWN).assign(noise=["x", *range(599)]), as_features(NEW), FEATURES, "row 2"),
        (as_features(KNOWN), as_features(NEW).assign(noise=np.inf), FEATURES, "infinite"),
    ],
)
def test_bad_input_gets_one_message(command, known, new, options, message):
    table, said = command(known, new, *options)
    assert table is None and message in said and "SECRET" not in said


def test_an_input_is_never_overwritten(command):
    assert "overwrite" in command(KNOWN, NEW, out="known.csv")[1]


@pytest.mark.parametrize("options", [[], FEATURES], ids=["scores", "features"])
def test_a_saved_selector_decides_as_when_it_was_fitted(command, tmp_path, options):
    known, new = (as_features(table).assign(score=table["score"]) for table in (KNOWN, NEW))
    saved, out = tmp_path / "selector.json", tmp_path / "again.csv"
    again = ["select", str(saved), str(tmp_path / "new.csv"), "--out", str(out)]
    for first, second in [([], ["--bh"]), (["--delta", "0.1"], [])]:
        table, _ = command(known, new, *options, *first, "--save", str(saved))
        assert table["selected"].any() and ("fitted_score" in table) == bool(options)
        assert main([*again, *second]) == 0
        assert out.read_bytes() == (tmp_path / "out.csv").read_bytes()
    assert main([*again, "--alpha", "0.2"]) and main([*again, "--samples", "note"])


def test_a_selector_saved_in_python_keeps_its_strata_and_trained_patients(tmp_path):
    table, patients = KNOWN[["score"]], [f"P{at:04}" for at in range(600)]
    fitted = Selector(0.2).fit(table, KNOWN["aligned"], patients, strata=["North"] * 600)
    fitted.save(tmp_path / "s.json")
    table.assign(patient=patients, stratum="north").to_csv(tmp_path / "new.csv", index=False)
    paths = [str(tmp_path / name) for name in ("s.json", "new.csv", "out.csv")]
    assert main(["select", *paths[:2], "--out", paths[2]]) == 0
    expected = fitted.decide(table, patients, strata=["North"] * 600)["passed"]
    assert pd.read_csv(paths[2])["selected"].tolist() == expected.tolist() and expected.any()


def test_lists_of_samples_and_their_scores(command):
    table = pd.DataFrame({"draft": ["a", "b", ""] * 40, "samples": '["a", "a"]'})
    known = table.assign(aligned=table["draft"] == "a")
    decided, said = command(known, table[:3], "--samples", "draft", "samples")
    assert decided["selected"].tolist() == [1, 0, 0] and "samples' agreement" in said
    assert decided["score"].astype(float).tolist() == pytest.approx([1, 0, -np.inf], abs=1e-5)
