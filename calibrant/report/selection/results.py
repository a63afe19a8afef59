"""A finished run's results, and the plain sentences that sum them up."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from calibrant.alignment.study import NORMAL_DRAFT, THRESHOLD
from calibrant.annotators import Annotator
from calibrant.conditions import PATHOLOGIES
from calibrant.criteria import Criterion, Texts
from calibrant.criteria.exact_match import ExactMatch
from calibrant.criteria.rouge_l import RougeL
from calibrant.report.selection.quality import NOT_MEASURED, by_condition
from calibrant.wording import for_answers, percent


@dataclass(frozen=True)
class Results:
    annotator: Annotator
    months: list[str]  # of the first and the last held-out study; none if they have no dates
    criterion: Criterion  # that judged the test studies
    predictor: str  # as it was asked for, which may be "auto"
    by_finding: bool
    generated: bool  # the cohort is the demo's
    decisions: pd.DataFrame  # a row for each test study
    drafts: Texts  # of those studies
    references: Texts
    curves: pd.DataFrame
    splits: int
    certificate: dict[str, Any]
    shortfalls: list[str]
    importance: dict[str, float]
    metrics: dict[str, Any]  # by stage: label, judge, fit, select, report

    @property
    def answers(self) -> bool:
        """To questions, and not reports on X-rays."""
        return not self.annotator.columns

    @property
    def sampled(self) -> bool:
        """Whether verdicts on a random sample calibrate, and judge no other study."""
        return "verdicts" in self.metrics["judge"]

    @property
    def measured(self) -> bool:
        """Whether anything has judged the test studies."""
        return "fdr" in self.metrics["select"]

    @property
    def rule(self) -> str:
        """What judges where people don't."""
        return "the text match" if self.answers else "the labeler"

    def worded(self, sentence: str) -> str:
        return for_answers(sentence) if self.answers else sentence

    @property
    def alpha(self) -> float:
        return self.certificate["alpha"]

    @property
    def largest_curves(self) -> pd.DataFrame:
        return self.curves[self.curves["labelled"] == self.curves["labelled"].max()]

    def headline(self) -> list[str]:
        """The sentences that end a run."""
        selection = self.metrics["select"]
        passed = self.decisions[self.decisions["selected"]]
        total, wrong = len(self.decisions), (~passed["aligned"]).sum()
        by = f" by {self.rule}" if self.sampled else ""
        sentences = [f"{len(passed):,} of {total:,} test drafts passed at alpha {self.alpha:g}."]
        if not self.measured:
            sentences += [
                "The threshold, by which a release decides, passes "
                f"{selection['certified']['passed']:,}. Nobody has judged the test drafts, so "
                "their errors are not measured.",
                *self.shortfalls,
                *self.verdicts(),
            ]
            return [self.worded(sentence) for sentence in sentences]
        if len(passed):
            abnormal = f" and {(passed['finding'] == 'abnormal').sum():,} were abnormal"
            sentences.append(
                f"Of those, {wrong:,} were misaligned{by} (FDR {selection['fdr']:.3f} in this "
                f"batch){'' if self.answers else abnormal}. They include "
                f"{selection['power']:.0%} of all aligned drafts (power {selection['power']:.2f})."
            )
        sentences += (
            self.verdicts() + self._by_stratum(passed) + self.shortfalls + self._over_limit()
        )
        if self.metrics["fit"]["predictor"] == "constant":
            sentences.append(
                "The training split lacks either aligned or misaligned drafts, so the predictor "
                "learned nothing and gives all drafts one score."
            )
        sentences += self._beside() + self._errors() + self._repeated() + self._caveats()
        return [self.worded(sentence) for sentence in sentences]

    def verdicts(self) -> list[str]:
        """What people's verdicts did in this run, and what still waits for them."""
        judge, sentences = self.metrics["judge"], []
        if self.sampled:
            skipped = f", {judge['skipped']:,} of them skipped and so misaligned"
            sentences.append(
                f"Readers' verdicts on a random sample of {judge['verdicts']:,} drafts calibrate "
                f"this run{skipped if judge['skipped'] else ''}."
            )
        if self.sampled and self.measured:
            sentences.append(
                f"Errors among test drafts are counted by {self.rule}, not by readers, so they "
                "don't test the guarantee."
            )
        if judge.get("waiting"):
            meanwhile = "the earlier sample" if self.sampled else f"{self.rule}, not readers,"
            sentences.append(
                f"The readers' sample is unfinished: {judge['waiting']:,} of its {judge['drawn']:,}"
                f" drafts are unread, or have changed since they were read. So {meanwhile} "
                "calibrates this run. Go on with `calibrant review --calibrate`."
            )
        return sentences

    def errors_by_condition(self) -> pd.DataFrame:
        """Among the drafts that passed."""
        passed, label = self.decisions["selected"].to_numpy(), self.metrics["label"]
        read = self.drafts[passed], self.references[passed]
        return by_condition(*read, label.get("undetected", []), self._all_by_people)

    def guarantee(self) -> list[str]:
        if self.answers:
            return self._guarantee_for_answers()
        scope = "normal drafts passed, and among abnormal ones," if self.by_finding else "passed"
        meaning = f"A draft is aligned if {self.meaning}."
        if (people := self.metrics["label"].get("references_by_people")) and not self.by_people:
            meaning += f" For {people:,} references, people's labels count instead."
        subgroups = "any one condition" if self.by_finding else "abnormal drafts or any condition"
        return [
            f"Guaranteed: on average over calibration sets and batches, the share of misaligned "
            f"drafts among {'the ' if self.by_finding else 'those '}{scope} is at most "
            f"{percent(self.alpha)}, if new patients are like the calibration patients. {meaning} "
            f"So that no one patient outweighs the rest, {self._covered}. "
            "Where patients repeat, this is shown by simulation, not proved.",
            f"Not guaranteed: that any one passed draft is right; the share in this one batch, or "
            f"among {subgroups}; anything after a change of patients, scanner or model. This is "
            "research software, not a medical device.",
            *(["The cohort is generated: these are not real patients."] if self.generated else []),
        ]

    def _guarantee_for_answers(self) -> list[str]:
        return [
            "Guaranteed: on average over calibration sets and batches, the share of misaligned "
            f"answers among those passed is at most {percent(self.alpha)}, if new questions are "
            f"like the calibration questions. An answer is aligned if {self.meaning}. Without "
            "users, a question and its repeats count as one user. So that no user "
            f"outweighs the rest, {self.worded(self._covered)}. Where users have several "
            "questions, this is shown by simulation, not proved.",
            "Not guaranteed: that any one passed answer is right; the share in this one batch, or "
            "on any one topic; anything after a change of users, prompt or model.",
        ]

    def certified(self) -> str:
        thresholds, result = self.certificate["thresholds"], self.metrics["select"]["certified"]
        promise = (
            f"with probability {percent(1 - self.certificate['delta'])}, at most "
            f"{percent(self.alpha)} of the drafts that it passes in the long run are misaligned"
        )
        found = [f"{t:.3f} ({name} drafts)" for name, t in thresholds.items() if t is not None]
        if not found:
            return f"No score threshold could be found, such that {promise}."
        said = (
            f"The score threshold is {' and '.join(found)}: {promise}, at any batch "
            f"size. It passes {result['passed']:,} test drafts"
        )
        if not self.measured:
            return f"{said}."
        return (
            f"{said}, of which {result['fdr']:.1%} are misaligned"
            f"{f' by {self.rule}' * self.sampled}, at a power of {result['power']:.2f}."
        )

    @property
    def meaning(self) -> str:
        """Completes "A draft is aligned if ...", for the drafts that calibrate."""
        return "a reader says so, and none says otherwise" if self.sampled else str(self.criterion)

    @property
    def by_people(self) -> bool:
        """Whether verdicts calibrate."""
        return self.metrics["judge"]["judged_by"] == "verdicts"

    @property
    def has_baseline(self) -> bool:
        """A fixed normal draft needs an image score, and no verdict is about it."""
        return self.metrics["fit"]["has_images"] and not self.by_people

    @property
    def _all_by_people(self) -> bool:
        """But for the odd study that nobody labelled."""
        label = self.metrics["label"]
        return label.get("references_by_people", 0) >= 0.95 * label.get("references", 1)

    def _by_stratum(self, passed: pd.DataFrame) -> list[str]:
        if not self.by_finding or passed.empty:
            return []
        errors = (1 - passed.groupby("finding")["aligned"].mean()).items()
        return [
            f"Misaligned: {', '.join(f'{error:.0%} of the {name}' for name, error in errors)} "
            f"drafts passed, and {1 - passed['aligned'].mean():.0%} over all strata. Alpha bounds "
            "each stratum's FDR, and not the FDR over all, which the other figures here give."
        ]

    def _over_limit(self) -> list[str]:
        later = self.decisions["over_limit"].sum()
        return [f"{later:,} test drafts were not considered: {self._covered}."] if later else []

    @property
    def _covered(self) -> str:
        limit = self.certificate["most_studies"] or 1
        return f"only a patient's first {'study' if limit == 1 else f'{limit} studies'} can pass"

    def _beside(self) -> list[str]:
        """What the result must be set against."""
        result = self.metrics["select"]
        if not result["candidates"]:
            return []
        by = f" by {self.rule}" * self.sampled
        sentences = [
            f"If every draft passed, {result['error_if_all_passed']:.0%} would be misaligned{by}.",
            f"The threshold, by which a release decides, passes "
            f"{_passed(result['certified'])}{by if result['certified']['passed'] else ''}.",
        ]
        if self.has_baseline:
            sentences.append(
                "One fixed normal draft for every study, with the same image score, would pass "
                f"{_passed(result['fixed_normal_draft'])}."
            )
        elif not self.answers:
            sentences.append(f"What a fixed normal draft would pass is {NOT_MEASURED}.")
        return sentences

    def _errors(self) -> list[str]:
        if self.answers or not self.decisions["selected"].any():
            return []
        table, sentences = self.errors_by_condition().set_index("Condition"), []
        for fault in ("Missed", "Invented", "On the wrong side"):
            blind = table[fault] == NOT_MEASURED
            counts = table.loc[~blind, fault].sort_values(ascending=False, kind="stable")
            found = ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)
            if fault != "On the wrong side" and blind.any():
                found = f"{found or 'none'}; {NOT_MEASURED}: {', '.join(table.index[blind])}"
            sentences.append(f"{fault} in passed drafts: {found or 'none'}.")
        return sentences

    def _repeated(self) -> list[str]:
        curves = self.largest_curves
        rows = curves[curves["alpha"] == self.alpha].set_index("method")
        if self.splits < 2 or rows.empty:
            return []
        own, beside = rows.loc[self.predictor], ""
        if self.has_baseline:
            fixed = rows.loc[NORMAL_DRAFT]
            beside = f" (the fixed normal draft: {fixed.aligned_passed_per_100:.0f})"
        return [
            f"Over {self.splits} other splits with {own.labelled:,.0f} labelled studies"
            f"{f' judged by {self.rule}' * self.sampled}, the FDR "
            f"was {own.fdr:.3f} (standard error {own.fdr_se:.3f}) and the power {own.power:.2f}. "
            f"Per 100 studies, {own.aligned_passed_per_100:.0f} aligned drafts passed"
            f"{beside}, and the threshold passed "
            f"{rows.loc[THRESHOLD].passed_per_100:.0f} drafts."
        ]

    def _caveats(self) -> list[str]:
        if self.criterion.needs == "verdict":
            return []
        sentences = []
        if not self.sampled and (errors := self.criterion.forgives()):
            sentences.append(f"This criterion forgives {errors}, so it can't be released.")
        if isinstance(self.criterion, RougeL):
            passed = self.decisions["selected"].to_numpy()
            exact = ExactMatch().aligned(self.drafts[passed], self.references[passed]).sum()
            sentences.append(
                "ROUGE-L counts shared words, so it can take a wrong draft for a right one. "
                f"Passed drafts that equal a reference: {exact:,} of {passed.sum():,}."
            )
        undetected = self.metrics["label"].get("undetected", [])
        if blind := [name for name in undetected if name in PATHOLOGIES]:
            errors = "a draft that invents one goes" if self._all_by_people else "such errors go"
            sentences.append(f"The labeler can't detect {', '.join(blind)}: {errors} uncounted.")
        return sentences


def _passed(result: dict[str, Any]) -> str:
    wrong = round(result["passed"] * result["fdr"])
    return (
        f"{result['passed']:,}, of which {wrong:,} are misaligned" if result["passed"] else "none"
    )
