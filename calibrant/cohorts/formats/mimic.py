"""MIMIC-CXR and MIMIC-CXR-JPG as downloaded: together or apart, whole or in part."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from calibrant.cohorts.fields import indication_columns
from calibrant.cohorts.images import dicom
from calibrant.cohorts.images.views import view_ranks
from calibrant.cohorts.labels import read_labels
from calibrant.cohorts.reports.files import read_report, read_zipped, zipped_reports
from calibrant.cohorts.reports.sections import notes_on, read_indication, read_sections
from calibrant.cohorts.studies import Cohort, Exclusion, assemble
from calibrant.errors import InputError
from calibrant.io.tables.columns import find_column, refuse_cells, require_column, texts
from calibrant.io.tables.dates import dates
from calibrant.io.tables.read import decode_text, read_table
from calibrant.progress import progress

_STUDY_FILE = re.compile(r"(?:.*/)?(p\d+/s\d+(?:\.txt|/[^/]+\.(?:jpg|jpeg|png|dcm)))")
_TABLE = re.compile(r"(?:.*/)?mimic-cxr-[\d.]+-(metadata|chexpert)\.(?i:csv|csv\.gz|xlsx|parquet)")
_ARCHIVE = re.compile(r"(?:.*/)?mimic-cxr-reports[^/]*\.zip")
_KEYS = ["patient_id", "study_id"]


@dataclass(frozen=True)
class Mimic:
    """Paths by name: metadata, chexpert, archive, pN/sN.txt, and pN/sN/IMAGE without a suffix."""

    files: dict[str, str]

    @classmethod
    def recognise(cls, found: Iterable[tuple[str, str]]) -> "Mimic | None":
        files: dict[str, str] = {}
        for name, path in found:
            if match := _STUDY_FILE.fullmatch(name) or _STUDY_FILE.fullmatch(path):
                key = match[1] if name.endswith(".txt") else match[1].rpartition(".")[0]
            elif match := _TABLE.fullmatch(name or path):
                key = match[1]
            elif _ARCHIVE.fullmatch(name or path):
                key = "archive"
            else:
                continue
            # Of twins, a JPEG decodes faster than a DICOM file, and a later release sorts last.
            files[key] = max(files.get(key, path), path, key=lambda twin: (twin[-3:], twin))
        return cls(files) if files else None

    def images(self) -> pd.DataFrame:
        """patient_id, study_id, name, image ("" if not downloaded), rank and date, by name."""
        on_disk = self._image_files()
        images = on_disk.merge(self._listed_images(on_disk), how="outer", on=[*_KEYS, "name"])
        images = images.fillna({"image": "", "position": "", "code": ""})
        images["rank"] = view_ranks(images.pop("position"), images.pop("code"))
        # The name decides between equal views, as every download agrees on it.
        return images.sort_values("name")

    def read(self, columns: Sequence[str] = ()) -> Cohort:
        fields = indication_columns(columns, "MIMIC-CXR")
        (reports, dropped), images = self._reports(fields), self.images()
        on_disk = images[images["image"] != ""]
        known = images.groupby(_KEYS, as_index=False)["date"].min()
        studies = known.merge(reports, how="outer", on=_KEYS)
        if repeated := studies["study_id"].duplicated().sum():
            raise InputError(f"{repeated:,} MIMIC-CXR studies are filed under two patients")
        downloaded = studies["study_id"].isin(on_disk["study_id"])
        absent = downloaded.map(
            {True: Exclusion.NO_REPORT.value, False: Exclusion.NOT_DOWNLOADED.value}
        )
        studies = studies.fillna({"reason": absent, "report": "", "labelled_section": ""})
        labels, whole_reports = self._labels()
        if labels is None or whole_reports:
            studies["labelled_section"] = ""
        cohort = assemble(studies, images if len(on_disk) else None, labels)
        return replace(cohort, notes=cohort.notes | dropped)

    def _reports(self, fields: list[str]) -> tuple[pd.DataFrame, Counter[str]]:
        rows = []
        dropped: Counter[str] = Counter()
        for name, content in self._report_files():
            patient, study = name.removesuffix(".txt").split("/")
            text = decode_text(content or b"")
            sections = read_sections(text)
            report = sections.reference
            dropped.update(notes_on(sections.dropped))
            # The table describes the impression, and the findings only where there is none.
            described = sections.impression or sections.findings
            section = "" if described == report else described
            reason = Exclusion.DAMAGED_REPORT.value if content is None else ""
            indications = (read_indication(text, report) for _ in fields)
            rows.append((patient[1:], study[1:], report, section, reason, *indications))
        if not rows:
            raise InputError(
                "the cohort has no reports, as MIMIC-CXR-JPG holds only images: download "
                "mimic-cxr-reports.zip from PhysioNet's MIMIC-CXR project into the same folder"
            )
        columns = [*_KEYS, "report", "labelled_section", "reason", *fields]
        return pd.DataFrame(rows, columns=columns, dtype="str"), dropped

    def _report_files(self) -> Iterator[tuple[str, bytes | None]]:
        """Unpacked reports, then those only in the archive; None for one that is damaged."""
        loose = [name for name in self.files if name.endswith(".txt")]
        for name in progress(loose, "reports read", len(loose)):
            yield name, read_report(self.files[name])
        if "archive" not in self.files:
            return
        try:
            archive = zipfile.ZipFile(self.files["archive"])
        except zipfile.BadZipFile:
            raise InputError("mimic-cxr-reports.zip is cut off: download it again") from None
        with archive:
            members = zipped_reports(archive)
            for member in progress(members, "reports read", len(members)):
                match = _STUDY_FILE.fullmatch(member.filename)
                if match and match[1].endswith(".txt") and match[1] not in self.files:
                    try:
                        yield match[1], read_zipped(archive, member)
                    except (zipfile.BadZipFile, zlib.error):
                        yield match[1], None

    def _image_files(self) -> pd.DataFrame:
        parts = ((name.split("/"), path) for name, path in self.files.items())
        rows = [(at[0][1:], at[1][1:], at[2], path) for at, path in parts if len(at) == 3]
        return pd.DataFrame(rows, columns=[*_KEYS, "name", "image"], dtype="str")

    def _listed_images(self, on_disk: pd.DataFrame) -> pd.DataFrame:
        """Each image's keys, name, view position, view code and date."""
        if "metadata" not in self.files:
            return _from_headers(on_disk)
        table = read_table(self.files["metadata"], ["dicom_id", "subject_id", "study_id"])
        code = find_column(table, "ViewCodeSequence_CodeMeaning")
        date = find_column(table, "StudyDate")
        listed = {
            "patient_id": _ids(table, "subject_id"),
            "study_id": _ids(table, "study_id"),
            "name": texts(table, require_column(table, "dicom_id")),
            "position": texts(table, require_column(table, "ViewPosition")),
            "code": texts(table, code) if code else "",
            "date": dates(table, date) if date else pd.NaT,
        }
        return pd.DataFrame(listed).drop_duplicates([*_KEYS, "name"])

    def _labels(self) -> tuple[pd.DataFrame | None, bool]:
        """The labels, and whether their table says that it describes whole reports."""
        if "chexpert" not in self.files:
            return None, False
        table = read_table(self.files["chexpert"], ["subject_id", "study_id"])
        if scope := find_column(table, "describes"):
            fault = "expected `report` in every row, or no such column"
            refuse_cells(table, scope, texts(table, scope).str.lower() != "report", fault)
        return read_labels(table, _ids(table, "study_id"), complete=True), bool(scope)


def _ids(table: pd.DataFrame, name: str) -> pd.Series:
    """Numeric ids as in the folders' names, even after a spreadsheet has reformatted them."""
    cells = texts(table, require_column(table, name))
    return cells.str.replace(r"^[ps]|[.,]00?$|[^0-9]", "", regex=True)


def _from_headers(on_disk: pd.DataFrame) -> pd.DataFrame:
    if not on_disk["image"].str.endswith(".dcm").all():
        raise InputError(
            "the cohort doesn't say which images are frontal: download "
            "mimic-cxr-2.0.0-metadata.csv.gz from MIMIC-CXR-JPG into the same folder"
        )
    paths = progress(on_disk["image"], "DICOM headers read", len(on_disk))
    tags = {"ViewPosition": "position", "ViewCodeSequence": "code", "StudyDate": "date"}
    # A file with a damaged header goes on as frontal, to be counted as damaged when it is decoded.
    rows = [dicom.read_tags(path, list(tags)) or {"ViewPosition": "AP"} for path in paths]
    headers = pd.DataFrame(rows, columns=list(tags), dtype="str").rename(columns=tags)
    headers["date"] = pd.to_datetime(headers["date"], format="%Y%m%d", errors="coerce")
    return pd.concat([on_disk.drop(columns="image"), headers], axis=1)
