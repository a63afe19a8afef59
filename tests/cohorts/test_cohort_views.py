"""Only finished frontal chest films enter a cohort, however its table is laid out."""

import json
from pathlib import Path

import pytest

from calibrant import read_cohort
from calibrant.cohorts.images import dicom


@pytest.fixture
def read(tmp_path, write_image):
    def read(text, *images, name="manifest.csv"):
        for image in images:
            write_image(tmp_path / image)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return read_cohort(tmp_path / name)

    return read


def names(studies):
    return [Path(image).name for image in studies["image"]]


@pytest.mark.parametrize(
    ("header", "lateral", "frontal"),
    [
        ("frontal_lateral", "Lateral", "Frontal"),
        ("Frontal/Lateral,AP/PA", "Lateral,", "Frontal,AP"),
        ("frontal_lateral,ap_pa", "Frontal,LL", "Frontal,"),
        ("view,frontal_lateral", "PA,Lateral", ",Frontal"),
        ("ap_pa", "", "PA"),
        ("view", "LEFT_LATERAL", "POSTERO_ANTERIOR"),
        ("view", "PA and lateral", "AP_horizontal"),
    ],
)
def test_every_view_column_is_heeded(read, header, lateral, frontal):
    rows = f"a.png,1,Clear.,{lateral}\nb.png,2,Clear.,{frontal}\n"
    assert names(read(f"image,patient,report,{header}\n{rows}", "a.png", "b.png")) == ["b.png"]


def test_of_several_images_with_no_view_none_is_guessed(read):
    images = ["a.png", "b.png", "c_lateral.png", "d.png", "e.png", "f.png", "plate.png"]
    rows = zip(images, ["1", "1", "2", "2", "", "", ""], "1122334", strict=True)
    text = "".join(f"{','.join(row)},2024-01-25,Clear.\n" for row in rows)
    studies = read("image,study,patient,date,report\n" + text, *images)
    assert names(studies) == ["d.png", "plate.png"]
    assert studies.attrs["left_out"] == {"view unknown": 3}


def test_dicom_headers_are_heeded(read, write_dicom, picture, tmp_path):
    headers = {
        "pa": {"ViewPosition": "PA", "BodyPartExamined": "CHEST", "Modality": "DX"},
        "series": {"SeriesDescription": "Chest AP"},
        "ll": {"ViewPosition": "LL"},
        "sideways": {"PatientOrientation": ["A", "F"]},
        "silent": {},
        "knee": {"ViewPosition": "AP", "BodyPartExamined": "KNEE"},
        "ct": {"ViewPosition": "AP", "BodyPartExamined": "CHEST", "Modality": "CT"},
        "raw": {"ViewPosition": "PA", "PresentationIntentType": "FOR PROCESSING"},
    }
    paths = [
        write_dicom(tmp_path / name, picture, bits=8, **tags) for name, tags in headers.items()
    ]
    assert [dicom.unfit(str(path)) for path in paths[4:]] == ["", *[dicom.NOT_CHEST] * 2, dicom.RAW]
    studies = read("image,patient,report\n" + "".join(f"{name},1,Clear.\n" for name in headers))
    assert names(studies) == ["pa", "series"]
    unfit = {"not a chest": 2, "not for presentation": 1}
    assert studies.attrs["left_out"] == unfit | {"no frontal image": 2, "view unknown": 1}
    rows = "".join(f"{name},1,Clear.,AP\n" for name in headers)
    assert names(read("image,patient,report,view\n" + rows)) == ["pa", "series", "silent"]


def test_chexpert_plus(read):
    header = "path_to_image,frontal_lateral,ap_pa,deid_patient_id,report"
    study = "train/patient00001/study1"
    rows = [
        f"{header},section_findings,section_impression,section_accession_number",
        f"{study}/view1.jpg,Lateral,,patient00001,All of it,Clear.,Normal.,x",
        f"{study}/view2.jpg,Frontal,PA,patient00001,All of it,Clear.,Normal.,x",
    ]
    studies = read("\n".join(rows), f"{study}/view1.png", f"{study}/view2.png")
    assert (names(studies), studies["report"][0]) == (["view2.png"], "Clear. Normal.")
    assert not studies.attrs["left_out"]


@pytest.mark.parametrize("folder", ["", "3/"])
def test_padchest(read, folder):
    rows = [
        "ImageID,ImageDir,StudyDate_DICOM,StudyID,PatientID,ViewPosition_DICOM,Projection,Report",
        "a.png,3,20140915,11,5,LATERAL,L,sin hallazg",
        "b.png,3,20140915,11,5,,AP_horizontal,sin hallazg",
    ]
    studies = read("\n".join(rows), f"{folder}a.png", f"{folder}b.png")
    assert (names(studies), studies["date"][0].year) == (["b.png"], 2014)


def test_rexgradient(read):
    study = {"PatientID": "P", "AccessionNumber": "A", "StudyDate": 20200131, "Findings": "Clear."}
    study["ImagePath"] = ["../deid_png/a.png", "../deid_png/b.png"]
    study["ImageViewPosition"] = ["LATERAL", "POSTERO_ANTERIOR"]
    name = "metadata/train_metadata_view_position.json"
    studies = read(json.dumps({"x": study}), "deid_png/a.png", "deid_png/b.png", name=name)
    assert (names(studies), studies["report"][0]) == (["b.png"], "Clear.")
    with pytest.raises(ValueError, match="cut off"):
        read(json.dumps({"x": study})[:50], name=name)
    table = "id,AccessionNumber,StudyInstanceUid,Findings,Impression\npP_aA_s1.2,A,1.2,Clear.,\n"
    assert read(table)["patient_id"].tolist() == ["P"]
