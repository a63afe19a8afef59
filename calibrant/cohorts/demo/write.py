"""Write the demo cohort in MIMIC-CXR's layout, with some of the faults of a real download."""

import io
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from calibrant.cohorts.demo import phantom, wording
from calibrant.cohorts.demo.phantom import Scanner
from calibrant.cohorts.demo.population import Population, Visit, visits
from calibrant.conditions import CONDITIONS
from calibrant.io.tables.write import write_table

_VIEW_CODES = {"PA": "postero-anterior", "AP": "antero-posterior", "LATERAL": "lateral"}
# Shares of a frontal image alone, of a frontal and a lateral, and of a lateral alone.
_VIEW_SHARES = (0.965, 0.03, 0.005)
_NO_POSITION, _NO_TEXT, _CUT_OFF = 0.04, 0.005, 0.001


def write_demo(folder: Path, population: Population, scanner: Scanner | None = None) -> None:
    """Generate a cohort. The same arguments give the same bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    metadata, labels = [], []
    with zipfile.ZipFile(folder / "mimic-cxr-reports.zip", "w") as reports:
        for visit in visits(population):
            keys = {"subject_id": visit.patient_id, "study_id": visit.study_id}
            study = f"files/p{visit.patient_id // 10**6}/p{visit.patient_id}/s{visit.study_id}"
            written = visit.rng.random() >= _NO_TEXT
            findings, impression, implied = wording.compose(visit) if written else ("", "", {})
            text = wording.report_file(findings, impression, visit)
            reports.writestr(zipfile.ZipInfo(f"{study}.txt"), text, zipfile.ZIP_DEFLATED)
            labels.append(keys | implied)
            metadata += _write_images(folder / study, visit, scanner or Scanner(), keys)
    table = pd.DataFrame(labels, columns=["subject_id", "study_id", *sorted(CONDITIONS)])
    # MIMIC-CXR's own table describes the impression, which here names one finding at most.
    write_table(table.assign(describes="report"), folder / "mimic-cxr-2.0.0-chexpert.csv.gz")
    write_table(pd.DataFrame(metadata), folder / "mimic-cxr-2.0.0-metadata.csv.gz")


def _write_images(
    folder: Path, visit: Visit, scanner: Scanner, keys: dict[str, int]
) -> list[dict[str, Any]]:
    """Write a study's images, and return their rows of the metadata table."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    frontal = "AP" if visit.bedside else "PA"
    views = [[frontal], [frontal, "LATERAL"], ["LATERAL"]]
    for view in views[visit.rng.choice(len(views), p=_VIEW_SHARES)]:
        name = visit.rng.bytes(20).hex("-", 4)
        draw = phantom.lateral if view == "LATERAL" else phantom.frontal
        jpeg = io.BytesIO()
        draw(visit, scanner).save(jpeg, "JPEG", quality=85)
        if visit.rng.random() < _CUT_OFF:
            jpeg.truncate(jpeg.tell() // 2)
        (folder / f"{name}.jpg").write_bytes(jpeg.getvalue())
        rows.append(
            {
                "dicom_id": name,
                **keys,
                "ViewPosition": "" if visit.rng.random() < _NO_POSITION else view,
                "StudyDate": f"{visit.date:%Y%m%d}",
                "ViewCodeSequence_CodeMeaning": _VIEW_CODES[view],
            }
        )
    return rows
