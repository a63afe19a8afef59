"""Later references of studies that were triaged: tables, or reports as text files or in a zip."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pandas as pd

from calibrant.cohorts.formats import questions
from calibrant.cohorts.formats.manifest import REPORT, SECTIONS, read_reports
from calibrant.cohorts.images.table import IMAGE, STUDY, file_names, read_ids
from calibrant.cohorts.patients import PATIENT, study_keys
from calibrant.cohorts.reports.files import read_report, read_zipped, zipped_reports
from calibrant.cohorts.reports.sections import Sections, join_sections, read_sections
from calibrant.criteria import REFERENCE_SEPARATOR
from calibrant.errors import InputError, describe
from calibrant.io.hashes import content_key
from calibrant.io.tables.columns import find_column, flags, given_texts, numbers, require_column
from calibrant.io.tables.read import decode_text
from calibrant.live.index import ID, OTHER_NAME, RESPELLED, Index
from calibrant.live.intake.arrivals import keys_of
from calibrant.live.intake.inbox import Entry, Inbox
from calibrant.live.intake.questions import decided_questions
from calibrant.live.ledger import OUTCOMES

_NAMES = (*STUDY, *IMAGE)
_WRITTEN = (*REPORT, *SECTIONS)

Found = tuple[str, str, Sections | str, bool | None]  # study, digest, report or answers, verdict


@dataclass
class Reports:
    """What an inbox adds to the ledger."""

    index: Index
    of_questions: bool = False
    # By study: report, verdict (the team's own, or None) and digests. Of several
    # reports of a study the last counts, and the digests keep the others from returning.
    new: dict[str, dict] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    finished: list[str] = field(default_factory=list)  # files with nothing more to give

    def read(self, inbox: Inbox) -> None:
        entries = [entry for entry in inbox.new if not inbox.is_changing(entry.path)]
        if self.of_questions:
            entries = [entry for entry in entries if entry.is_table or not inbox.is_folder]
            for entry in entries:
                self._take(self._read_answers(entry, inbox), entry, inbox)
            return
        texts = [entry for entry in entries if entry.name.lower().endswith(".txt")]
        for entry, study in zip(texts, self._match_files(e.name for e in texts), strict=True):
            if study:
                self._take(self._read_file(entry, study), entry, inbox)
        for entry in entries:
            if entry.is_table:
                self._take(self._read_table(entry, inbox), entry, inbox)
            elif entry.name.lower().endswith(".zip"):
                self._take(self._read_archive(entry), entry, inbox)
            elif not inbox.is_folder and not texts:
                raise InputError("reports come as a table, as .txt files, or as a zip of those.")

    def _take(self, reader: Iterator[Found], entry: Entry, inbox: Inbox) -> None:
        """All of a file's reports or none. A folder's bad file is named until it is mended."""
        before = self.skipped.copy()
        try:
            found = list(reader)
        except (InputError, OSError) as error:
            if not inbox.is_folder:
                raise
            place, cause = inbox.place(entry), describe(error).rstrip(".")
            self.skipped = before + Counter([cause if place in cause else f"{place}: {cause}"])
            return
        for report in found:
            self._add(*report)
        if self.skipped["unmatched"] == before["unmatched"]:  # or its studies may yet be triaged
            self.finished.append(entry.path)

    def _read_file(self, entry: Entry, study: str) -> Iterator[Found]:
        yield from self._read_text(study, read_report(entry.path))

    def _read_table(self, entry: Entry, inbox: Inbox) -> Iterator[Found]:
        table = inbox.read_table(entry, (*_NAMES, *_WRITTEN, *PATIENT, "aligned"))
        if not self._has_outcomes(table, _WRITTEN, inbox):
            return
        require_column(table, *_NAMES)
        studies = self._match(file_names(table, _NAMES), read_ids(table)["patient_id"])
        table, studies = table[studies != ""], studies[studies != ""]
        verdicts = _verdicts(table, studies)
        parts = [given_texts(table, name).tolist() for name in _WRITTEN]
        digests = pd.Series(
            [_digest(*cells) for cells in zip(*parts, map(str, verdicts), strict=True)],
            table.index,
        )
        unseen = [not self.index.has_report(*pair) for pair in zip(studies, digests, strict=True)]
        fresh = table.loc[unseen]
        for row, sections in zip(fresh.index, read_reports(fresh), strict=True):
            yield studies[row], digests[row], sections, verdicts[row]

    def _read_answers(self, entry: Entry, inbox: Inbox) -> Iterator[Found]:
        """As in a cohort, each of a question's rows may give another reference."""
        table = inbox.read_table(entry, (*questions.EXPECTED, "aligned"))
        if not self._has_outcomes(table, questions.REFERENCES, inbox):
            return
        found = [self._only(some) for some in decided_questions(table, self.index)]
        studies = pd.Series(found, table.index, "str")
        table, studies = table[studies != ""], studies[studies != ""]
        verdicts = dict(zip(studies, _verdicts(table, studies), strict=True))
        references: dict[str, list[str]] = {study: [] for study in verdicts}
        for study, cell in zip(studies, questions.read_references(table), strict=True):
            references[study] += [cell] if cell and cell not in references[study] else []
        for study, verdict in verdicts.items():
            text = REFERENCE_SEPARATOR.join(references[study])
            if not self.index.has_report(study, digest := _digest(text, str(verdict))):
                yield study, digest, text, verdict

    def _has_outcomes(self, table: pd.DataFrame, columns: Sequence[str], inbox: Inbox) -> bool:
        if find_column(table, "aligned", *columns):
            return True
        if not inbox.is_folder or len(inbox.entries) == 1:
            require_column(table, *columns, "aligned")
        self.skipped["tables without reports"] += 1
        return False

    def _read_archive(self, entry: Entry) -> Iterator[Found]:
        try:
            with zipfile.ZipFile(entry.path) as archive:
                members = zipped_reports(archive)
                studies = self._match_files(member.filename for member in members)
                for member, study in zip(members, studies, strict=True):
                    if study:
                        yield from self._read_text(study, read_zipped(archive, member))
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError):
            raise InputError("a zip file of reports is damaged or cut off") from None

    def _match_files(self, names: Iterable[str]) -> pd.Series:
        stems = pd.Series([PurePosixPath(name).stem for name in names], dtype="str")
        return self._match(stems, stems.str[:0])

    def _match(self, names: pd.Series, patient_ids: pd.Series) -> pd.Series:
        """For each name, the one decided study that answers to it, or ""."""
        studies, named = [], self.index.named
        rows = zip(names.tolist(), study_keys(names).tolist(), keys_of(patient_ids), strict=True)
        for name, key, patient in rows:
            found = named(name, [ID, OTHER_NAME], patient) or named(key, [RESPELLED], patient)
            studies.append(self._only(found))
        return pd.Series(studies, names.index, "str")

    def _only(self, found: list[str]) -> str:
        if len(found) != 1:
            self.skipped["ambiguous" if found else "unmatched"] += 1
        return found[0] if len(found) == 1 else ""

    def _read_text(self, study: str, content: bytes) -> Iterator[Found]:
        if not self.index.has_report(study, digest := _digest(content)):
            yield study, digest, read_sections(decode_text(content)), None

    def _add(self, study: str, digest: str, given: Sections | str, verdict: bool | None) -> None:
        report = given if isinstance(given, str) else given.reference
        verdict = None if pd.isna(verdict) else verdict
        if not report and verdict is None:
            self.skipped["empty"] += 1
            return
        earlier = self.new.get(study, {"report": "", "verdict": None, "digests": []})
        if isinstance(given, Sections) and given.is_addendum:
            report = join_sections(earlier["report"] or self._recorded(study), report)
        self.new[study] = {
            "report": report or earlier["report"],
            "verdict": earlier["verdict"] if verdict is None else bool(verdict),
            "digests": [*earlier["digests"], digest],
        }

    def _recorded(self, study: str) -> str:
        known = self.index.look_up("study_id, report_batch", [study]).dropna()
        if known.empty:
            return ""
        return str(self.index.stored(OUTCOMES, known, "report_batch")["report"].iloc[0])


def _verdicts(table: pd.DataFrame, studies: pd.Series) -> pd.Series:
    """Each row gets its study's first verdict, which is about the draft, as at calibration."""
    column = find_column(table, "aligned")
    if not column:
        return pd.Series(None, table.index)
    given = table[given_texts(table, column) != ""]
    if order := find_column(given, "sample"):
        given = given.iloc[numbers(given, [order])[:, 0].argsort(kind="stable")]
    verdicts = pd.Series(flags(given, column), given.index, object)
    return studies.map(verdicts.groupby(studies[given.index]).first())


def _digest(*parts: str | bytes) -> str:
    return content_key(*parts).hex()
