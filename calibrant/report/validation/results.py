"""How a release did on the test patients: overall, by finding and by the user's columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import pandas as pd

from calibrant.conditions import reported
from calibrant.errors import InputError
from calibrant.live.release import GATE, Release
from calibrant.live.validation.disclosure import FEWEST, Disclosure, Result, Told
from calibrant.live.validation.groups import NOT_GIVEN, Column
from calibrant.live.validation.trial import REFERENCE, Facts, Trial
from calibrant.report.page import Page
from calibrant.report.validation.description import WITHHELD, recalibrated_from, unlearned
from calibrant.wording import percent

MERGED, ABOVE = "All other groups", "above alpha"


@dataclass(frozen=True)
class Table:
    title: str
    results: list[Result]
    caption: str = ""


@dataclass(frozen=True)
class Results:
    release: Release
    facts: Facts
    overall: Result | None = None  # None: there is no test, or too small a one
    by_finding: list[Table] = field(default_factory=list)
    by_column: list[Table] = field(default_factory=list)
    patients: int = 0
    # Where the overall error is withheld, a number of misaligned drafts that it doesn't exceed.
    at_most: int | None = None
    highest: float = 1.0  # the upper end of the interval, by the numbers that are told
    taught_gate: bool = False
    told: Told = field(default_factory=list)  # by the user's columns

    @classmethod
    def of(
        cls,
        release: Release,
        trial: Trial | None,
        columns: Mapping[str, Column | None],
        earlier: Told,
    ) -> Self:
        """`trial` is None for a release that kept none. A column that is None is the year."""
        facts = trial.facts if trial else Facts(undetected=unlearned(release))
        tested = trial.decided(release) if trial else None
        if tested is None or tested["patient"].nunique() < FEWEST:
            if columns:
                fault = f"release {release.name} has no test results to divide: leave out --by."
                raise InputError(fault)
            return cls(release, facts)
        disclosure = Disclosure(tested, release.settings.alpha)
        # First what every document of this release has, so that all withhold the same of it.
        by_finding = _by_finding(release, facts, tested, disclosure)
        standard = len(disclosure.told) + len(earlier)
        disclosure.told += earlier
        by_column = [
            Table(name, disclosure.by(column.groups(tested) if column else _years(tested)))
            for name, column in columns.items()
        ]
        at_most, highest = disclosure.bound()
        return cls(
            *(release, facts, disclosure.overall, by_finding, by_column),
            patients=tested["patient"].nunique(),
            at_most=at_most,
            highest=highest,
            taught_gate=tested["taught_gate"].any(),
            told=disclosure.told[standard:],
        )

    @property
    def tests_the_promise(self) -> bool:
        """Not if calibration had later patients, or another judge."""
        return not (recalibrated_from(self.release) or self.release.settings.by_readers)

    @property
    def contradicts(self) -> bool:
        promised = [self.overall] if self.overall else []
        if self.release.settings.by_finding and self.by_finding:
            promised += self.by_finding[0].results
        return self.tests_the_promise and any(result.above for result in promised)

    def answer(self) -> list[str]:
        release, say = self.release, self.release.worded
        if not release.thresholds:
            return [say("This release passes nothing: every study goes to review.")]
        promised = (
            f"The release promises that at most {percent(release.settings.alpha)} (alpha) of the "
            "drafts that pass are misaligned, which means wrong by its criterion."
        )
        if self.overall is None:
            return ["This document has no test of the release.", say(promised)]
        said = [self._verdict(self.overall), promised, self._outcome(self.overall), *self._notes()]
        scope = "The promise is about all passed drafts together, and not about any one group."
        if release.settings.by_finding:
            scope = "The promise is about normal and about abnormal drafts, and no other group."
        flagged = [
            f"{table.title}: {', '.join(names)}."
            for table in (*self.by_column, *self.by_finding)
            if (names := [result.name or MERGED for result in table.results if result.above])
        ]
        groups = " ".join(["The error is clearly above alpha in these groups.", *flagged])
        return [*map(say, [*said, scope]), *[groups] * bool(flagged)]

    def show(self, page: Page) -> None:
        say = self.release.worded
        page.heading(say("Results on the test patients"))
        if self.overall is None:
            why = "Its models were released before calibrant kept them"
            if self.facts.roles:
                why = f"Fewer than {FEWEST} test patients have a reference or a verdict"
                if self.facts.gate not in (None, self.release.files.get(GATE)):
                    why = "Its image gate was fitted anew, and the test images are no longer here"
            page.text(say(f"There are none. {why}."))
            return
        page.text(
            say(
                f"These {self.patients:,} patients neither trained the models nor set the "
                "threshold. Their studies are decided by this release's own thresholds, gates "
                "and limit on repeats. The error is the share misaligned among the drafts that "
                "pass. Its interval is Clopper and Pearson's, widened for repeat patients. A row "
                "is flagged if all of its interval is above alpha. Among many rows, that can "
                "happen by chance, and a row without a flag is not shown to be within alpha."
            )
        )
        page.text(
            say(
                f"A number is withheld if it, or one that could be worked out from it, covers "
                f"1 to {FEWEST - 1} patients. For the same reason, small groups are merged under "
                f'"{MERGED}", if need be with a larger one.'
            )
        )
        self._table(page, Table("Overall", [self.overall]))
        for heading, tables in (("By finding", self.by_finding), ("By group", self.by_column)):
            if tables:
                page.heading(heading)
            for table in tables:
                self._table(page, table)

    def _verdict(self, overall: Result) -> str:
        if self.contradicts:
            return "The test contradicts this release's promise. Find the cause before using it."
        if overall.passed == 0:
            return "No test draft passed, so the test says nothing of the promise."
        if overall.above:
            return "The error in the test is clearly above alpha, though not as the promise counts."
        if self.highest <= self.release.settings.alpha:
            return "The error in the test is clearly within alpha."
        return "The test does not contradict the promise, and does not prove it either."

    def _outcome(self, overall: Result) -> str:
        studies, passed = f"Of {overall.studies:,} test studies", overall.passed
        if passed is None and self.at_most is None:
            return f"{studies}, those that passed or those that didn't are too few to be told."
        if passed is None:
            return (
                f"{studies}, all passed but those of fewer than {FEWEST} patients. At most "
                f"{self.at_most:,} passed though misaligned."
            )
        said = f"{studies}, {passed:,} passed ({passed / overall.studies:.0%})."
        if overall.misaligned is not None and overall.interval:
            return (
                f"{said} Of those, {overall.misaligned:,} were misaligned: "
                f"{overall.misaligned / passed:.1%} (95% interval {_span(overall.interval)})."
            )
        if most := self.at_most:
            return f"{said} At most {most} of those were misaligned: {most / passed:.1%} or less."
        return f"{said} Their error is withheld, to protect a few patients." if passed else said

    def _notes(self) -> list[str]:
        notes = {
            "Readers' verdicts calibrated this release, but the test errors are by the automatic "
            "criterion, which may judge otherwise.": self.release.settings.by_readers,
            "This release was recalibrated on later studies, and its promise is about studies "
            "like those. The test patients are still those of the original cohort.": (
                recalibrated_from(self.release)
            ),
            "The image gate has learned from some test patients, so it may bar more of new "
            "ones.": self.taught_gate,
        }
        return [note for note, applies in notes.items() if applies]

    def _table(self, page: Page, table: Table) -> None:
        columns = ["Passed", "Share passed", "Misaligned", "Error", "95% interval", "Flag"]
        columns = [table.title, self.release.worded("Studies"), *columns]
        page.table(pd.DataFrame(map(_row, table.results), columns=columns), table.caption)


def _by_finding(
    release: Release, facts: Facts, tested: pd.DataFrame, disclosure: Disclosure
) -> list[Table]:
    annotator = release.annotator
    if not annotator.columns:
        return []
    drafts = tested[list(annotator.columns)].to_numpy()
    references = tested[[REFERENCE + name for name in annotator.columns]].to_numpy()
    tables = [
        Table(title, disclosure.by(pd.Series(annotator.strata(labels))), caption)
        for title, labels, caption in (
            ("Draft", drafts, "By whether the draft reports a pathology."),
            ("Reference", references, "By whether the reference, the study's real report, does."),
        )
    ]
    conditions, absent = [], []
    blind = [] if facts.references_by_people else facts.undetected
    for name, has in zip(annotator.columns[:-1], reported(references).T, strict=False):
        told = [] if name in blind else disclosure.by(pd.Series(name, tested.index).where(has))
        if named := [result for result in told if result.name]:
            conditions += named
        else:
            absent.append(name)
    caption = "By each condition that the reference calls present or uncertain. Rows overlap."
    if absent:
        caption += f" Too few to be told, or not detected: {', '.join(absent)}."
    return [*tables, Table("Condition", conditions, caption)]


def _years(tested: pd.DataFrame) -> pd.Series:
    if tested["date"].isna().all():
        raise InputError("the cohort gives its test studies no dates, so --by can't use them.")
    return tested["date"].dt.strftime("%Y").fillna(NOT_GIVEN)


def _row(result: Result) -> list[str]:
    passed, wrong = result.passed, result.misaligned
    passing = [WITHHELD, ""]
    if passed is not None:
        passing = [f"{passed:,}", f"{passed / result.studies:.0%}"]
    errors = ["" if passed == 0 else WITHHELD, "", ""]
    if passed and wrong is not None and result.interval:
        errors = [f"{wrong:,}", f"{wrong / passed:.1%}", _span(result.interval)]
    return [result.name or MERGED, f"{result.studies:,}", *passing, *errors, ABOVE * result.above]


def _span(interval: tuple[float, float]) -> str:
    return "{:.1%} to {:.1%}".format(*interval)
