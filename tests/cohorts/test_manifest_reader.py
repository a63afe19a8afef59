import shutil
from pathlib import Path

import pandas as pd
import pytest

from calibrant import read_cohort
from calibrant.cohorts.read import fingerprint_cohort, index_cohort
from calibrant.conditions import NEGATIVE, POSITIVE, UNCERTAIN
from calibrant.io.tables.write import write_table

MANIFEST = """image,report,patient,date,Edema
a.png,Clear.,007,2024-01-25,0
b.png,"HISTORY: Cough.
FINDINGS: Edema.",007,2024-02-01,1
c.png,Possible edema.,=8,2024-03-01,-1
d.png,Clear.,9,,
"""


@pytest.fixture
def write(tmp_path, write_image):
    for name in "abcd":
        write_image(tmp_path / f"cohort/images/{name}.png")

    def write(text):
        (tmp_path / "cohort/manifest.csv").write_text(text)
        return tmp_path / "cohort/manifest.csv"

    return write


def test_a_manifest_with_dates_and_labels(write):
    studies = read_cohort(write(MANIFEST))
    assert studies["study_id"].tolist() == ["a.png", "b.png", "c.png", "d.png"]
    assert studies["patient_id"].tolist() == ["007", "007", "=8", "9"]
    assert studies["report"].tolist() == ["Clear.", "Edema.", "Possible edema.", "Clear."]
    assert studies["date"].isna().tolist() == [False, False, False, True]
    assert studies["labelled"].tolist() == [True, True, True, False]
    assert studies["Edema"].tolist() == [NEGATIVE, POSITIVE, UNCERTAIN, 0]
    assert all(Path(image).is_file() for image in studies["image"])


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "tsv"])
def test_every_format_gives_the_same_studies(write, suffix):
    path = write(MANIFEST)
    table = pd.read_csv(path, dtype={"patient": str}, parse_dates=["date"])
    table.columns = ["File Name", "Report Text", "MRN", "StudyDate", "EDEMA"]
    write_table(table[::-1], path.with_suffix(f".{suffix}"))
    pd.testing.assert_frame_equal(read_cohort(path.with_suffix(f".{suffix}")), read_cohort(path))


def test_a_folder_a_link_or_a_separate_image_folder(write, tmp_path):
    path = write(MANIFEST)
    (tmp_path / "link").symlink_to(path)
    shutil.copy(path, tmp_path / "apart.csv")
    for paths in ([path.parent], [tmp_path / "link"], [tmp_path / "apart.csv", path.parent]):
        pd.testing.assert_frame_equal(read_cohort(*paths), read_cohort(path))


def test_a_manifest_wins_over_the_layout_of_its_images(write, write_image):
    path = write("image,patient,report\np1/s1/a.png,1,Clear.\n")
    write_image(path.parent / "p1/s1/a.png")
    assert len(read_cohort(path.parent)) == 1


def test_rows_become_studies_or_are_counted(write):
    rows = """study,patient,view,image,findings,impression
1,p1,Lateral,a.png,Clear.,Normal.
1,,PA,images\\b.png,,
2,P1,AP,c.png,,Edema.
2,P1,AP,c.png,,Edema.
3,,PA,a.png,Clear.,
4,4,PA,gone.png,Clear.,
5,5,PA,a.png,N/A,
6,6,PA,a.png,Clear.,
6,6,PA,b.png,Edema.,
7,7,,a.png,Clear.,
8,8,PA,,Clear.,
,9,PA,,Clear.,
"""
    cohort = index_cohort([write(rows)])
    assert cohort.studies["report"].tolist() == ["Clear. Normal.", "Edema."]
    assert [Path(image).name for image in cohort.studies["image"]] == ["b.png", "c.png"]
    assert cohort.studies["patient_id"].nunique() == 1
    assert dict(cohort.left_out.to_numpy()) == {
        "3": "no patient id",
        "4": "image file not found",
        "5": "no findings or impression",
        "6": "rows with different reports",
        "7": "view unknown",
        "8": "no image listed",
        "row 13": "no study id",
    }


def test_dropped_sections_are_counted_once_a_study(write):
    rows = "".join(f"{study},1,HISTORY: Cough. FINDINGS: Clear.\n" for study in (1, 1, 2))
    notes = index_cohort([write(f"study,patient,report\n{rows}3,1,Clear.\n")]).notes
    assert [("history" in note, count) for note, count in notes.items()] == [(True, 2)]


def test_a_manifest_without_images(write):
    studies = read_cohort(write("study,patient,report\n1,1,Clear.\n"))
    assert len(studies) == 1 and studies["image"].isna().all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,report\na.png,SECRET\n", "no column named 'patient_id'"),
        ("image,patient\na.png,SECRET\n", "no column named 'report'"),
        ("patient,report\n1,SECRET\n", "no column named 'image'"),
        ("image,patient,report\n", "no usable study"),
        ("image,patient,report\na.png,SECRET,\n", "no findings or impression: 1"),
        ("image,patient,report\nSECRET.png,1,Clear.\n", "none of the files"),
        ("image,patient,report\na.png,1,Clear.\na.png,SECRET,Clear.\n", "row 3: .*another patient"),
        ("image,patient,report\na.png,1.23457E+15,Clear.\n", "row 2: a spreadsheet rounded"),
        ("image,patient,report,edema\na.png,1,Clear.,SECRET\n", "row 2: expected 1, 0, -1"),
        ("image,patient,report,date\na.png,1,Clear.,01/02/2024\n", "either order"),
    ],
)
def test_a_bad_manifest_names_the_cause_and_no_cell(write, text, message):
    with pytest.raises(ValueError, match=message) as raised:
        read_cohort(write(text))
    assert "SECRET" not in str(raised.value)


def test_a_path_that_is_no_cohort(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        read_cohort(tmp_path / "absent")
    with pytest.raises(ValueError, match="holds no cohort"):
        read_cohort(tmp_path)


def test_the_fingerprint_covers_the_listed_images(write, write_image, tmp_path):
    path, memo = write(MANIFEST), tmp_path / "memo"
    before = fingerprint_cohort([path], memo)
    write_image(path.parent / "images/unlisted.png")
    shutil.copytree(path.parent, tmp_path / "elsewhere")
    assert fingerprint_cohort([tmp_path / "elsewhere"], memo) == before
    write_image(path.parent / "images/a.png", 1)
    assert fingerprint_cohort([path], memo) != before
