import shutil
from pathlib import Path

import pandas as pd
import pytest

from calibrant import read_cohort
from calibrant.cohorts.read import fingerprint_cohort, index_cohort
from calibrant.conditions import NEGATIVE, NOT_MENTIONED, POSITIVE, UNCERTAIN

REPORT = " FINAL REPORT\n HISTORY: Cough.\n FINDINGS: Clear.\n IMPRESSION: Normal.\n"
PA, AP, LATERAL = ("PA", "", True), ("AP", "", True), ("LATERAL", "lateral", True)
STUDIES = {
    0: (REPORT, [LATERAL, AP, PA]),
    1: (REPORT, [("", "antero-posterior", True)]),
    2: (REPORT, [("PA", "", False), AP]),
    3: (REPORT, [("", "", True), LATERAL]),
    4: (REPORT, [LATERAL, ("AP LLD", "", True)]),
    5: (" FINAL REPORT\n HISTORY: Cough.\n FINDINGS:\n IMPRESSION:\n", [PA]),
    6: (REPORT, [("PA", "", False), LATERAL]),
    7: (None, [PA]),
    8: (None, [("PA", "", False)]),
    9: (REPORT, []),
}
LEFT_OUT = {
    "neither report nor image downloaded": 1,
    "no report": 1,
    "no findings or impression": 1,
    "no image listed": 1,
    "image file not found": 1,
    "no frontal image": 1,
    "view unknown": 1,
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("layout", ["one", "two", "parent", "links"])
def test_every_study_is_kept_or_counted(tmp_path, write_mimic, layout, zipped):
    images = tmp_path / "all/mimic-cxr-jpg/2.1.0"
    reports = images if layout == "one" else tmp_path / "all/mimic-cxr/2.1.0"
    write_mimic(STUDIES, images, reports, zipped)
    (tmp_path / "links").mkdir()
    for name, target in {"a": images, "b": reports, "loop": tmp_path / "links"}.items():
        (tmp_path / "links" / name).symlink_to(target)
    paths = {"one": [images], "two": [reports, images], "parent": [tmp_path / "all"]}
    studies = read_cohort(*paths.get(layout, [tmp_path / "links"]))
    assert studies["study_id"].tolist() == ["50000000", "50000001", "50000002"]
    assert studies["patient_id"].tolist() == ["10000000", "10000000", "10000001"]
    assert [Path(image).stem for image in studies["image"]] == ["i0-2", "i1-0", "i2-1"]
    assert set(studies["report"]) == {"Clear. Normal."}
    assert studies["date"][1] == pd.Timestamp("2180-01-02")
    assert studies.attrs["left_out"] == LEFT_OUT


def test_unheaded_findings_and_addenda_are_kept_and_the_rest_counted(tmp_path, write_mimic):
    unheaded = " FINAL REPORT\n INDICATION: Fever.\n \n COMPARISON: None.\n \n New effusion.\n"
    texts = [unheaded, " ADDENDUM: A mass.\n" + REPORT]
    write_mimic({n: (text, [PA]) for n, text in enumerate(texts)}, tmp_path)
    cohort = index_cohort([tmp_path])
    assert cohort.studies["report"].tolist() == ["New effusion.", "Clear. Normal. A mass."]
    assert cohort.notes["reports whose reference omits the history or indication"] == 2
    assert cohort.notes["reports whose reference omits the comparison"] == 1


def test_labels_are_joined_by_name(tmp_path, write_mimic):
    write_mimic(STUDIES, tmp_path)
    rows = {"study_id": [50000001, 50000000], "Edema": [None, -1.0], "Cardiomegaly": [1.0, 0.0]}
    pd.DataFrame(rows).to_csv(tmp_path / "mimic-cxr-2.0.0-chexpert.csv.gz", index=False)
    studies = read_cohort(tmp_path)
    assert studies["labelled"].tolist() == [True, True, False]
    assert studies["Edema"].tolist() == [UNCERTAIN, NOT_MENTIONED, NOT_MENTIONED]
    assert studies["Cardiomegaly"].tolist() == [NEGATIVE, POSITIVE, NOT_MENTIONED]


def test_the_table_describes_the_impression_unless_it_says_otherwise(tmp_path, write_mimic):
    texts = ["FINDINGS: Edema.\nIMPRESSION: Stable.", "FINDINGS: Edema.", "IMPRESSION: Edema."]
    write_mimic({n: (text, [("PA", "", True)]) for n, text in enumerate(texts)}, tmp_path)
    table, path = pd.DataFrame({"study_id": [50000000]}), tmp_path / "mimic-cxr-2.0.0-chexpert.csv"
    table.assign(Edema=1).to_csv(path, index=False)
    studies = index_cohort([tmp_path]).studies
    assert studies["report"].tolist() == ["Edema. Stable.", "Edema.", "Edema."]
    assert studies["labelled_section"].tolist() == ["Stable.", "", ""]
    assert not studies["by_people"].any()
    table.assign(Edema=1, describes="report").to_csv(path, index=False)
    assert set(index_cohort([tmp_path]).studies["labelled_section"]) == {""}
    table.assign(Edema=1, describes="findings").to_csv(path, index=False)
    with pytest.raises(ValueError, match="expected `report`"):
        read_cohort(tmp_path)


def test_a_missing_download_is_named(tmp_path, write_mimic):
    write_mimic(STUDIES, tmp_path / "images", tmp_path / "reports", zipped=True)
    with pytest.raises(ValueError, match=r"download mimic-cxr-reports\.zip"):
        read_cohort(tmp_path / "images")
    (tmp_path / "images/mimic-cxr-2.0.0-metadata.csv").unlink()
    with pytest.raises(ValueError, match=r"download mimic-cxr-2\.0\.0-metadata"):
        read_cohort(tmp_path)
    archive = tmp_path / "reports/mimic-cxr-reports.zip"
    archive.write_bytes(archive.read_bytes()[:500])
    with pytest.raises(ValueError, match="cut off"):
        read_cohort(tmp_path)


def test_reports_alone_are_a_cohort_without_images(tmp_path, write_mimic):
    write_mimic(STUDIES, tmp_path / "images", tmp_path / "reports", zipped=True)
    studies = read_cohort(tmp_path / "reports/mimic-cxr-reports.zip")
    assert len(studies) == 7 and studies["image"].isna().all()


def test_dicom_without_tables_takes_views_from_headers(tmp_path, picture, write_dicom):
    study = tmp_path / "files/p10/p10000001/s50000001"
    write_dicom(study / "a.dcm", picture, bits=8, ViewPosition="LL", StudyDate="21800506")
    write_dicom(study / "b.dcm", picture, bits=8, ViewPosition="AP", StudyDate="21800506")
    study.with_suffix(".txt").write_text(REPORT)
    (row,) = read_cohort(tmp_path).itertuples()
    assert (Path(row.image).name, row.date) == ("b.dcm", pd.Timestamp("2180-05-06"))


def test_a_jpeg_is_preferred_to_its_dicom_twin(tmp_path, write_mimic, picture, write_dicom):
    write_mimic({0: (REPORT, [PA])}, tmp_path / "a")
    write_dicom(tmp_path / "z/files/p10/p10000000/s50000000/i0-0.dcm", picture, bits=8)
    assert read_cohort(tmp_path)["image"][0].endswith(".jpg")


def test_the_fingerprint_follows_content_and_not_place(tmp_path, write_mimic, write_image):
    def fingerprint(*paths):
        return fingerprint_cohort(paths, tmp_path / "memo")

    write_mimic(STUDIES, tmp_path / "one")
    write_mimic(STUDIES, tmp_path / "images", tmp_path / "reports")
    (tmp_path / "one/files/index.html").write_text("left by wget")
    seen = [fingerprint(tmp_path / "one")]
    assert seen == [fingerprint(tmp_path / "reports", tmp_path / "images")]
    study = tmp_path / "one/files/p10/p10000000/s50000001"
    for change in (
        lambda: study.with_suffix(".txt").write_text(REPORT.replace("Clear", "Dense")),
        lambda: write_image(study / "i1-0.jpg", 7),
        lambda: shutil.rmtree(study),
    ):
        change()
        seen.append(fingerprint(tmp_path / "one"))
    assert len(set(seen)) == 4


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_a_report_is_read_in_any_usual_encoding(tmp_path, encoding):
    (tmp_path / "files/p1").mkdir(parents=True)
    (tmp_path / "files/p1/s2.txt").write_text("FINDINGS: A 2 \u00d7 3 cm mass.", encoding)
    assert read_cohort(tmp_path)["report"].tolist() == ["A 2 \u00d7 3 cm mass."]
