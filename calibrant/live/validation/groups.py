"""From a column that the user names to each test study's group. No message quotes a cell."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.cohorts.formats.questions import GROUP, ID
from calibrant.cohorts.images.table import STUDY, read_id_column
from calibrant.cohorts.patients import patient_keys, study_keys
from calibrant.errors import InputError
from calibrant.io.tables.columns import find_column, given_texts, numbers, refuse_cells, table_name
from calibrant.io.tables.dates import dates
from calibrant.io.tables.layout import name_key
from calibrant.io.tables.read import read_table
from calibrant.live.validation.disclosure import FEWEST

NOT_GIVEN = "Not given"
OLDEST = 90  # Ages from here on are one group, as under HIPAA's Safe Harbor.
MOST_CODES = 20  # Up to so many whole numbers are names, such as those of sites.
LONGEST_NAME = 80  # characters

# A bare `id` may be the table's own row number, and a `group` is as likely a trial's arm.
_STUDY = tuple(name for name in (*STUDY, *ID) if name != "id")
_PATIENT = tuple(name for name in GROUP if name != "group")
_REFUSED = {
    "an id": r"\b(mrn|uid|uuid|ssn|accession|e ?mail|phone|address|zip|post(al)? ?code|surname)\b"
    r"|^((patient|subject|user|first|last|full|family|given) ?)?(name|id)$",
    "a date of birth; give the age instead": r"\bdob\b|birth ?(date|day|year)|of birth$",
    "a path": r"\b(path|file ?name|url)\b",
    "free text": r"^(report|findings|impression|text|question|comments?|notes?)$",
}
_PATH = r"(?i)^(?:[/~\\]|\.\.?/|[a-z]:[/\\])|://|\.(?:png|jpe?g|dcm|dicom|tiff?|txt|csv|pdf|gz)$"
_NUMBER = r"[+-]?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d|(?:19|20)\d\d[01]\d[0-3]\d$|[A-Za-z]{3,9} \d\d?, \d{4}"
    r"|\d\d?[-/.] ?\d\d?[-/.] ?\d\d|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d"
)
_UNSEEN = "[\x00-\x1f\x7f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]"  # would reorder a sentence


@dataclass(frozen=True)
class Source:
    """A table, and whom each of its rows is about."""

    table: pd.DataFrame
    ids: pd.Series
    of_patients: bool = False

    @classmethod
    def read(cls, path: Path) -> "Source":
        table = read_table(path, (*_STUDY, *_PATIENT, "id"))
        for names in (_STUDY, _PATIENT, ("id",)):
            if find_column(table, *names):
                return cls(table, read_id_column(table, names), names is _PATIENT)
        raise InputError(f"{table_name(table)} has no column named study_id or patient_id")


@dataclass(frozen=True)
class Column:
    """Each row of its source has a number or a name, or neither."""

    name: str
    source: Source
    names: pd.Series
    values: pd.Series

    @classmethod
    def read(cls, source: Source, name: str) -> "Column":
        """Refuses whatever could name a person."""
        cells = given_texts(source.table, name).str.normalize("NFC")
        cells = cells.str.replace(_UNSEEN, " ", regex=True).str.replace(r"\s+", " ", regex=True)
        cells, table = cells.str.strip(), source.table
        given = cells[cells != ""]
        if what := _named_as(name) or _filled_with(given):
            raise _refusal(name, what)
        values = pd.Series(np.nan, cells.index)
        if _are_dates(given, name):
            days = dates(table, str(find_column(table, name)))
            return cls(name, source, days.dt.strftime("%Y").fillna(""), values)
        if _is_age(name):
            cells = _ages(cells)
        cells = cells.mask(cells.str.match(_DATE), "")  # A stray day must name no group.
        numeric = cells.str.fullmatch(_NUMBER)
        codes = cells[numeric].nunique() <= MOST_CODES and not _is_age(name)
        if numeric.sum() > len(given) / 2 and not codes:
            spelled = table[numeric].assign(**{name: cells[numeric]})
            values[numeric] = numbers(spelled, [name])[:, 0]
            cells = cells.mask(numeric, "")
        # Each name as it is most often spelled.
        usual = cells.value_counts().index.to_series()
        spelling = usual.groupby(usual.str.casefold()).first()
        column = cls(name, source, cells.str.casefold().map(spelling).astype("str"), values)
        column._refuse_ids()
        return column

    def groups(self, tested: pd.DataFrame) -> pd.Series:
        """For `tested`, which has `study_id` and `patient`; as categories in their order."""
        source = self.source
        keys = (patient_keys if source.of_patients else study_keys)(source.ids)
        wanted = tested["patient"] if source.of_patients else study_keys(tested["study_id"])
        rows = pd.DataFrame({"key": keys, "name": self.names, "value": self.values})
        rows = rows[keys.isin(wanted) & ((self.names != "") | self.values.notna())]
        if rows.empty:
            raise InputError(
                f"{table_name(source.table)} gives {self.name!r} for none of the test studies: "
                "spell its ids as the cohort does."
            )
        rows = rows.drop_duplicates()
        who = "patient" if source.of_patients else "study"
        fault = f"its {who} is listed above with another value"
        refuse_cells(source.table.loc[rows.index], self.name, rows["key"].duplicated(), fault)
        found = rows.set_index("key").reindex(wanted).set_axis(tested.index)
        bands = _bands(found["value"].dropna(), tested["patient"], _is_age(self.name))
        names = found["name"].fillna("").replace("", NOT_GIVEN).astype(object)
        names[bands.index] = bands.astype(object)
        others = sorted(set(names) - {*bands.cat.categories, NOT_GIVEN}, key=_in_order)
        return names.astype(pd.CategoricalDtype([*bands.cat.categories, *others, NOT_GIVEN]))

    def _refuse_ids(self) -> None:
        """Whatever it is called: most of its values are too rare to be a group's, or it counts."""
        names, values = self.names[self.names != ""], self.values.dropna()
        counts = names.value_counts()
        if len(counts) > MOST_CODES and counts[counts < FEWEST].sum() > len(names) / 2:
            raise _refusal(self.name, "an id or free text: most of its values are rare")
        distinct = values.nunique()
        whole = distinct > MOST_CODES and (values % 1 == 0).all() and not _is_age(self.name)
        if whole and (values.median() >= 10_000 or distinct > max(500, len(values) / 10)):
            raise _refusal(self.name, "an id: it has a whole number of its own for most rows")


def _refusal(name: str, what: str) -> InputError:
    return InputError(f"--by takes groups such as sex, age or site, but {name!r} is {what}.")


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _named_as(name: str) -> str:
    if name_key(name) in map(name_key, (*_STUDY, *_PATIENT)):
        return "an id"
    return next((what for what, words in _REFUSED.items() if re.search(words, _words(name))), "")


def _filled_with(cells: pd.Series) -> str:
    if cells.str.contains(_PATH).any():
        return "a path"
    wordy = cells.str.count(" ").median() >= 8 if len(cells) else False
    return "free text" if wordy or (cells.str.len() > LONGEST_NAME).any() else ""


def _is_age(name: str) -> bool:
    return bool(re.search(r"\b(patient)?[aâ]ge(years)?\b|\b(alter|edad|years)\b", _words(name)))


def _are_dates(cells: pd.Series, name: str) -> bool:
    by_name = re.search(r"date(time)?\b", _words(name)) and cells.str.match(r"\d{5}").any()
    return bool(by_name or cells.str.match(_DATE).sum() > len(cells) / 2)


def _ages(cells: pd.Series) -> pd.Series:
    """Years for DICOM's 058Y and 006M; OLDEST for >89, 90+ and 95-99."""
    parts = cells.str.extract(r"(?i)^(\d+) ?([dwmy])[a-z]*$")
    per_year = parts[1].str.lower().map({"d": 365, "w": 52, "m": 12, "y": 1}).astype(float)
    years = (parts[0].astype(float) // per_year).dropna()
    cells = cells.mask(parts[0].notna(), years.astype(int).astype("str"))
    first = cells.str.extract(r"(\d+)")[0].astype(float) + cells.str.startswith(">")
    in_numbers = cells.str.fullmatch(_NUMBER).sum() > (cells != "").sum() / 2
    return cells.mask(first >= OLDEST, str(OLDEST) if in_numbers else f"{OLDEST} and over")


def _bands(values: pd.Series, patients: pd.Series, is_age: bool) -> pd.Series:
    """Between round numbers and open at both ends, so that no one's own value shows. A band with
    too few patients joins its neighbour."""

    def enough(low: float, high: float) -> bool:
        return patients[values.index[(values >= low) & (values < high)]].nunique() >= FEWEST

    edges = [-np.inf]
    for edge in range(10, OLDEST + 1, 10) if is_age else _round_edges(values):
        if enough(edges[-1], edge) and enough(edge, np.inf):
            edges.append(edge)
    spans = list(pairwise([*edges, np.inf]))
    return pd.cut(values, [*edges, np.inf], right=False, labels=[_band(*span) for span in spans])


def _round_edges(values: pd.Series) -> list[float]:
    from matplotlib.ticker import MaxNLocator

    if values.empty:
        return []
    edges = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(*values.quantile([0.02, 0.98]))
    # It may be an age under another name.
    highest = OLDEST if values.median() < OLDEST and values.max() <= 125 else np.inf
    return sorted({min(float(f"{edge:.6g}"), highest) for edge in edges})


def _band(low: float, high: float) -> str:
    if low == -np.inf:
        return "Any number" if high == np.inf else f"Under {high:g}"
    return f"{low:g} and over" if high == np.inf else f"{low:g} to under {high:g}"


def _in_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.casefold())
