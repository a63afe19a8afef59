"""The conditions in Open-i's MeSH coding, which people made from each report."""

from collections.abc import Mapping, Sequence

import pandas as pd

from calibrant.conditions import CONDITIONS, PATHOLOGIES, POSITIVE

# A condition is present if a term, such as "Pleural Effusion/right/small", starts with one of its.
TERMS = {
    "Enlarged Cardiomediastinum": ("Mediastinum/prominent",),
    "Cardiomegaly": ("Cardiomegaly", "Cardiac Shadow/enlarged", "Cardiac Shadow/borderline"),
    "Lung Opacity": ("Opacity", "Airspace Disease", "Infiltrate"),
    "Lung Lesion": ("Nodule", "Mass"),
    "Edema": ("Pulmonary Edema", "Pulmonary Congestion"),
    "Consolidation": ("Consolidation",),
    "Pneumonia": ("Pneumonia",),
    "Atelectasis": ("Pulmonary Atelectasis",),
    "Pneumothorax": ("Pneumothorax", "Hydropneumothorax"),
    "Pleural Effusion": ("Pleural Effusion",),
    "Pleural Other": ("Thickening/pleura",),
    "Fracture": ("Fractures, Bone",),
    "Support Devices": (
        "Catheters, Indwelling",
        "Implanted Medical Device",
        "Medical Device",
        "Tube, Inserted",
    ),
}
_NOT_CODED = {"", "No Indexing"}


def coded_labels(coding: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """From each study's major terms to the labels of the coded studies, as `read_labels` gives.

    The coding has no denials and no doubts. "No Finding" means none of the 12 pathologies.
    """
    rows = {}
    for study, written in coding.items():
        if terms := {term.strip() for term in written} - _NOT_CODED:
            row = {name: any(term.startswith(TERMS[name]) for term in terms) for name in TERMS}
            rows[study] = [*row.values(), not any(row[name] for name in PATHOLOGIES)]
    present = pd.DataFrame(list(rows.values()), list(rows), list(CONDITIONS))
    return (present * POSITIVE).assign(labelled=1, by_people=1).astype("int8")
