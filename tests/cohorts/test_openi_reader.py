from pathlib import Path

import pytest

from calibrant import read_cohort
from calibrant.cohorts.read import index_cohort
from calibrant.conditions import CONDITIONS, POSITIVE

XML = """<?xml version="1.0" encoding="utf-8"?><eCitation><Abstract>
<AbstractText Label="INDICATION">Cough.</AbstractText>
<AbstractText Label="FINDINGS">Clear.</AbstractText>
<AbstractText Label="IMPRESSION">Normal.</AbstractText></Abstract>
<parentImage id="CXR7_1_IM-0001-1001"/><parentImage id="CXR7_1_IM-0001-2001"/></eCitation>"""
PROJECTIONS = """uid,filename,projection
7,7_IM-0001-1001.dcm.png,Lateral
7,7_IM-0001-2001.dcm.png,Frontal
"""


def test_the_real_archive(shared):
    studies = read_cohort(shared / "openi/NLMCXR_reports.tgz")
    assert len(studies) == 3826
    assert studies["No Finding"][studies["labelled"]].mean() == pytest.approx(0.71, abs=0.01)
    assert len(studies) + sum(studies.attrs["left_out"].values()) == 3955


def test_the_real_archive_with_a_few_images(shared):
    studies = read_cohort(shared / "openi")
    assert sorted(studies["study_id"]) == ["303"]
    assert studies.attrs["left_out"]["view unknown"] == 2  # two images, and no projections table
    assert studies.attrs["left_out"]["image file not found"] == 3823
    assert studies["labelled"].any()


def test_projections_pick_the_frontal_image(tmp_path, write_image):
    (tmp_path / "ecgen-radiology").mkdir()
    (tmp_path / "ecgen-radiology/7.xml").write_text(XML)
    (tmp_path / "ecgen-radiology/8.xml").write_text(XML[:100])
    (tmp_path / "NLMCXR_png.tgz").touch()
    with pytest.raises(ValueError, match="unpack"):
        read_cohort(tmp_path)
    for name in ("1001", "2001"):
        write_image(tmp_path / f"CXR7_1_IM-0001-{name}.png")
    with pytest.raises(ValueError, match=r"view unknown: 1.*indiana_projections\.csv"):
        read_cohort(tmp_path)
    (tmp_path / "indiana_projections.csv").write_text(PROJECTIONS)
    studies = read_cohort(tmp_path)
    assert studies["image"][0].endswith("2001.png")
    assert studies["report"].tolist() == ["Clear. Normal."]
    assert studies.attrs["left_out"] == {"damaged report": 1}


def test_only_parts_that_hold_no_findings_are_dropped_and_counted(tmp_path):
    (tmp_path / "ecgen-radiology").mkdir()
    more = '<AbstractText Label="ADDENDUM">A <b>small</b> mass.</AbstractText></Abstract>'
    (tmp_path / "ecgen-radiology/7.xml").write_text(XML.replace("</Abstract>", more))
    cohort = index_cohort([tmp_path])
    assert cohort.studies["report"].tolist() == ["Clear. Normal. A small mass."]
    assert cohort.notes == {"reports whose reference omits the history or indication": 1}


def test_the_kaggle_copy(tmp_path, write_image):
    for name in ("1001", "2001"):
        write_image(tmp_path / f"images/images_normalized/7_IM-0001-{name}.dcm.png")
    (tmp_path / "indiana_projections.csv").write_text(PROJECTIONS)
    with pytest.raises(ValueError, match="no reports"):
        read_cohort(tmp_path)
    (tmp_path / "indiana_reports.csv").write_text("uid,findings,impression\n7,,Normal.\n8,,\n")
    (row,) = read_cohort(tmp_path).itertuples()
    assert (row.report, Path(row.image).name) == ("Normal.", "7_IM-0001-2001.dcm.png")


CODING = {
    "1": ["normal"],
    "2": ["Cardiac Shadow/borderline", " Pleural Effusion/right/small", "Thickening/lung"],
    "3": ["Calcified Granuloma/lung", "Catheters, Indwelling/left"],
    "4": ["No Indexing"],
}


def write_coded_xml(folder):
    (folder / "ecgen-radiology").mkdir()
    for study, terms in CODING.items():
        majors = "".join(f"<major>{term}</major>" for term in terms)
        mesh = f"<MeSH>{majors}<automatic>Pneumonia</automatic></MeSH></eCitation>"
        (folder / f"ecgen-radiology/{study}.xml").write_text(XML.replace("</eCitation>", mesh))


def write_coded_table(folder):
    rows = "".join(f'{study},"{";".join(terms)}",Clear.,\n' for study, terms in CODING.items())
    (folder / "indiana_reports.csv").write_text("uid,MeSH,findings,impression\n" + rows)
    views = "".join(f"{study}_IM-0001-1001.dcm.png,Frontal\n" for study in CODING)
    (folder / "indiana_projections.csv").write_text("filename,projection\n" + views)


@pytest.mark.parametrize("write", [write_coded_xml, write_coded_table])
def test_labels_come_from_the_coding_whatever_table_lies_beside_it(tmp_path, write):
    write(tmp_path)
    (tmp_path / "labels.csv").write_text("uid,Edema\n1,1\n4,1\n")
    studies = index_cohort([tmp_path]).studies
    assert studies["labelled"].tolist() == studies["by_people"].tolist() == [True] * 3 + [False]
    found = [{name for name in CONDITIONS if row[name]} for _, row in studies.iterrows()]
    assert found == [
        {"No Finding"},
        {"Cardiomegaly", "Pleural Effusion"},
        {"Support Devices", "No Finding"},
        set(),
    ]


def test_an_uncoded_copy_takes_a_label_table_as_a_machines(tmp_path):
    (tmp_path / "ecgen-radiology").mkdir()
    (tmp_path / "ecgen-radiology/7.xml").write_text(XML)
    (tmp_path / "labels.csv").write_text("uid,Edema\n7,1\n")
    (row,) = index_cohort([tmp_path]).studies.itertuples()
    assert (row.labelled, row.by_people, row.Edema) == (True, False, POSITIVE)
