"""Open-i (Indiana University), as the National Library of Medicine or Kaggle serves it."""

import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
from defusedxml import ElementTree

from calibrant.cohorts.fields import INDICATION, indication_columns
from calibrant.cohorts.images.views import UNSTATED, view_ranks
from calibrant.cohorts.labels import read_labels
from calibrant.cohorts.reports.files import parse_xml, read_report, tarred_reports
from calibrant.cohorts.reports.headers import Kind, kind_of
from calibrant.cohorts.reports.sections import NO_FINDINGS, join_sections, notes_on
from calibrant.cohorts.studies import Cohort, Exclusion, assemble
from calibrant.conditions import CONDITIONS, PATHOLOGIES, POSITIVE
from calibrant.errors import InputError
from calibrant.io.tables.columns import find_column, require_column, texts
from calibrant.io.tables.read import read_table

# CXR54_IM-2145-1001.png is 54_IM-2145-1001.dcm.png on Kaggle, and CXR1_1_IM-... is 1_IM-...
_IMAGE = re.compile(r"(?:.*/)?(?:CXR)?(\d+)_(?:\d+_)?(IM-[\d-]+)(?:\.dcm)?(?:\.png|\.jpg|\.dcm)?")
_REPORT = re.compile(r"(?:.*/)?ecgen-radiology/(\d+\.xml)")
_NAMED = {
    "NLMCXR_reports.tgz": "archive",
    "NLMCXR_reports.tar": "archive",
    "indiana_reports.csv": "reports",
    "indiana_projections.csv": "projections",
    "labels.csv": "labels",
}
# A condition is present if a term, such as "Pleural Effusion/right/small", starts with one of its.
_TERMS = {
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

# id, report, indication, reason, images, MeSH terms
Study = tuple[str, str, str, str, list[str], list[str]]


@dataclass(frozen=True)
class OpenI:
    """Paths by name: those of `_NAMED`, N.xml, and N/IM-N-N for images."""

    files: dict[str, str]

    @classmethod
    def recognise(cls, found: Iterable[tuple[str, str]]) -> "OpenI | None":
        files = {}
        packed = False
        for name, path in sorted(found):
            base = (name or path).rpartition("/")[2]
            packed |= base == "NLMCXR_png.tgz"
            if base in _NAMED:
                files[_NAMED[base]] = path
            elif match := _REPORT.fullmatch(path):
                files[match[1]] = path
            elif key := _image_key(base):
                files[key] = path
        images = any("/" in key for key in files)
        if packed and not images:
            raise InputError("unpack NLMCXR_png.tgz in the cohort's folder: tar xzf NLMCXR_png.tgz")
        return cls(files) if files.keys() - {"labels"} else None

    def read(self, columns: Sequence[str] = ()) -> Cohort:
        fields = indication_columns(columns, "Open-i")
        views = self._views()
        dropped: Counter[str] = Counter()
        rows = list(self._xml_studies(dropped)) or self._table_studies(views, dropped)
        names = ["study_id", "report", INDICATION, "reason"]
        studies = pd.DataFrame([row[:4] for row in rows], columns=names)
        studies = studies.assign(**dict.fromkeys(fields, studies[INDICATION]))
        # The collection has one study per patient, and no dates.
        studies = studies.assign(patient_id=studies["study_id"], date=pd.NaT)
        listed = [
            (study, views.get(key, UNSTATED), self.files.get(key, ""))
            for study, *_, keys, _ in rows
            for key in keys
        ]
        images = pd.DataFrame(listed, columns=["study_id", "rank", "image"])
        labels = self._labels({study: terms for study, *_, terms in rows})
        if any("/" in key for key in self.files):
            cohort = assemble(studies, images, labels)
            return replace(cohort, notes=cohort.notes | dropped)
        # The same studies as with the images, so that a later download changes only the paths.
        cohort = assemble(studies, images.assign(image="absent"), labels)
        cohort.studies["image"] = pd.Series(None, cohort.studies.index, "str")
        return replace(cohort, notes=dict(dropped))

    def _xml_studies(self, dropped: Counter[str]) -> Iterator[Study]:
        for name, content in self._xml_files().items():
            study = name.removesuffix(".xml")
            try:
                root = parse_xml(content)
            except InputError:
                raise
            except (ElementTree.ParseError, ValueError):
                yield study, "", "", Exclusion.DAMAGED_REPORT.value, [], []
                continue
            parts = root.iter("AbstractText")
            read = _read([(p.get("Label", ""), "".join(p.itertext())) for p in parts], dropped)
            keys = [_image_key(image.get("id", "")) for image in root.iter("parentImage")]
            yield study, *read, "", keys, [term.text or "" for term in root.findall("MeSH/major")]

    def _xml_files(self) -> dict[str, bytes]:
        contents: dict[str, bytes] = {}
        if "archive" in self.files:
            try:
                contents = dict(tarred_reports(self.files["archive"], _REPORT))
            except (tarfile.TarError, EOFError, zlib.error, RecursionError):
                raise InputError("NLMCXR_reports.tgz is cut off: download it again") from None
        loose = (name for name in self.files if name.endswith(".xml"))
        return contents | {name: read_report(self.files[name]) for name in loose}

    def _table_studies(self, views: dict[str, int], dropped: Counter[str]) -> list[Study]:
        if "reports" not in self.files:
            raise InputError("the cohort has no reports: download NLMCXR_reports.tgz from Open-i")
        names = ["uid", "findings", "impression"]
        table = read_table(self.files["reports"], names)
        keys: dict[str, list[str]] = {}
        for key in sorted(views.keys() | {key for key in self.files if "/" in key}):
            keys.setdefault(key.partition("/")[0], []).append(key)
        names += [name for name in ("indication", "comparison") if find_column(table, name)]
        cells = zip(*(texts(table, require_column(table, name)) for name in names), strict=True)
        reports = {
            study: _read(list(zip(names[1:], parts, strict=True)), dropped)
            for study, *parts in cells
        }
        coding = {}
        if mesh := find_column(table, "MeSH"):
            studies = texts(table, require_column(table, "uid"))
            coding = dict(zip(studies, texts(table, mesh), strict=True))
        return [
            (study, *read, "", keys.get(study, []), coding.get(study, "").split(";"))
            for study, read in reports.items()
        ]

    def _views(self) -> dict[str, int]:
        if "projections" not in self.files:
            return {}
        table = read_table(self.files["projections"], ["filename", "projection"])
        keys = texts(table, require_column(table, "filename")).map(_image_key)
        ranks = view_ranks(texts(table, require_column(table, "projection")))
        return dict(zip(keys, ranks, strict=True))

    def _labels(self, coding: dict[str, list[str]]) -> pd.DataFrame:
        """People's coding. A labels.csv may be any machine's, so only an uncoded copy uses it."""
        coded = _coded_labels(coding)
        if len(coded) or "labels" not in self.files:
            return coded
        table = read_table(self.files["labels"], ["uid"])
        return read_labels(table, texts(table, require_column(table, "uid")), complete=True)


def _read(parts: list[tuple[str, str]], dropped: Counter[str]) -> tuple[str, str]:
    """The reference, with the findings first, and the indication. Counts what the first omits."""
    found = [(kind_of(label), text) for label, text in parts if join_sections(text)]
    dropped.update(notes_on(frozenset(kind for kind, _ in found if kind in NO_FINDINGS)))
    found.sort(key=lambda part: part[0] != Kind.FINDINGS)
    reference = join_sections(*(text for kind, text in found if kind not in NO_FINDINGS))
    return reference, join_sections(*(text for kind, text in found if kind == Kind.HISTORY))


def _image_key(name: str) -> str:
    match = _IMAGE.fullmatch(name)
    return f"{match[1]}/{match[2]}" if match else ""


def _coded_labels(coding: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """From each study's major MeSH terms, which people chose, to labels as `read_labels` gives.

    The coding has no denials and no doubts. "No Finding" means none of the 12 pathologies.
    """
    rows = {}
    for study, written in coding.items():
        if terms := {term.strip() for term in written} - _NOT_CODED:
            row = {name: any(term.startswith(_TERMS[name]) for term in terms) for name in _TERMS}
            rows[study] = [*row.values(), not any(row[name] for name in PATHOLOGIES)]
    present = pd.DataFrame(list(rows.values()), list(rows), list(CONDITIONS))
    return (present * POSITIVE).assign(labelled=1, by_people=1).astype("int8")
