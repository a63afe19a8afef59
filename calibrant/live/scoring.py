"""Run a release's models on studies. Each model is loaded when it is first needed."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.alignment.criterion import Reading
from calibrant.alignment.drafts import Samples
from calibrant.conditions import CONDITIONS
from calibrant.errors import InputError
from calibrant.live.release import GENERATOR, LABELER, NLI, SAMPLE_COLUMNS, Machine, Release
from calibrant.models.labeler import Labeler
from calibrant.models.nli import NliModel, distinct_pairs, logit_matrix
from calibrant.models.sampling.settings import Sampling
from calibrant.models.text.batches import normalise
from calibrant.models.vit_gpt2.generator import ReportGenerator
from calibrant.progress import progress

_STUDIES_AT_ONCE = 256


class Models:
    def __init__(self, release: Release, machine: Machine) -> None:
        self.release = release
        self.machine = machine
        self._where = machine.device, release.settings.precision
        self._known_pairs: dict[tuple[str, str], np.ndarray] = {}

    @cached_property
    def generator(self) -> ReportGenerator:
        return ReportGenerator.from_pretrained(self.release.folder / GENERATOR, *self._where)

    @cached_property
    def labeler(self) -> Labeler:
        checkpoint = self.release.settings.checkpoint
        if checkpoint and not Path(checkpoint).expanduser().exists():
            checkpoint = self.machine.checkpoint or checkpoint
        return Labeler.load(self.release.folder / LABELER, checkpoint, *self._where)

    @cached_property
    def nli(self) -> NliModel:
        folder, mend = self.release.folder / NLI, self.release.mends_nli_pairs
        return NliModel.load(folder, *self._where, mend_pairs=mend)

    def assess(self, studies: pd.DataFrame) -> pd.DataFrame:
        """From `pixels`, or from SAMPLE_COLUMNS for a team's own generator, to all the evidence.

        That is SAMPLE_COLUMNS, `embedding`, `labels` and `logits`, flat; the draft's `sample`,
        `draft`, `gate` and conditions; and `strangeness`, `familiar`, `stratum` and `score`.
        """
        self._known_pairs.clear()
        starts = range(0, len(studies), _STUDIES_AT_ONCE)
        pieces = (studies.iloc[start : start + _STUDIES_AT_ONCE] for start in starts)
        assessed = progress(map(self._assess, pieces), "pieces drafted", len(starts))
        return pd.concat(assessed).set_index(studies.index)

    def _assess(self, studies: pd.DataFrame) -> pd.DataFrame:
        if self.release.settings.sampling:
            drawn = self.draw(studies["pixels"])
            drawn["strangeness"] = self.release.gate.strangeness(pictures(studies["pixels"]))
        else:
            drawn = studies[SAMPLE_COLUMNS].reset_index(drop=True)
            drawn = drawn.assign(embedding=None, strangeness=0.0)
        drawn["labels"] = list(self.label(drawn["texts"]))
        drawn["logits"] = self.compare(drawn["texts"]) if self.release.has_nli else None
        drawn = drawn.join(score(self.release, drawn))
        drawn["stratum"] = self.release.settings.strata(drawn[list(CONDITIONS)].to_numpy())
        return bar_unfamiliar(drawn)

    def judge(self, drafts: Reading, outcomes: pd.DataFrame) -> np.ndarray:
        """Whether drafts are aligned: by `verdict` or `report`, as calibrated."""
        by_verdict = self.release.settings.has_verdicts
        lacking = outcomes["verdict"].isna() if by_verdict else outcomes["report"] == ""
        if lacking.any():
            raise InputError(
                f"{lacking.sum():,} studies can't be judged as those of calibration were: each "
                f"needs {'a verdict in a column named aligned' if by_verdict else 'its report'}."
            )
        if by_verdict:
            return outcomes["verdict"].to_numpy(bool)
        reports = outcomes["report"].tolist()
        references = Reading.of(reports, self.labeler.label(reports).classes)
        return self.release.scorer.drafting.criterion.aligned(drafts, references)

    def draw(self, pixels: Iterable[bytes]) -> pd.DataFrame:
        sampling = Sampling(**self.release.settings.sampling or {})
        rows = [
            (
                [sample.text for sample in result.samples],
                [sample.log_likelihood for sample in result.samples],
                [len(sample.tokens) for sample in result.samples],
                [sample.finished for sample in result.samples],
                np.hstack([result.embedding, result.spread])
                if self.release.sees_spread
                else result.embedding,
            )
            for result in self.generator.generate(pictures(pixels), sampling)
        ]
        return pd.DataFrame(rows, columns=[*SAMPLE_COLUMNS, "embedding"])

    def label(self, studies: Sequence[Sequence[str]] | pd.Series) -> np.ndarray:
        """(n, M * 14) class codes."""
        classes = self.labeler.label(text for texts in studies for text in texts).classes
        return classes.reshape(len(studies), -1)

    def compare(self, studies: Iterable[Sequence[str]]) -> list[np.ndarray]:
        """M * M * 3 logits for each study. A pair that studies share is scored once."""
        tidy, known = [[normalise(text) for text in texts] for texts in studies], self._known_pairs
        pairs = [distinct_pairs(texts) for texts in tidy]
        new = list(dict.fromkeys(pair for some in pairs for pair in some if pair not in known))
        known.update(zip(new, self.nli.logits(new), strict=True))
        return [
            logit_matrix(texts, np.reshape([known[pair] for pair in some], (-1, 3))).ravel()
            for texts, some in zip(tidy, pairs, strict=True)
        ]


def score(release: Release, evidence: pd.DataFrame) -> pd.DataFrame:
    """Each study's draft, gate, labels and score, from what the networks gave."""

    def stacked(column: str, *shape: int) -> np.ndarray:
        return np.stack(evidence[column].tolist()).reshape(len(evidence), *shape)

    size = release.settings.n_samples
    samples = Samples(
        [list(texts) for texts in evidence["texts"]],
        stacked("log_likelihoods", size).astype(np.float64),
        stacked("n_tokens", size),
        stacked("finished", size),
        stacked("labels", size, len(CONDITIONS)),
        stacked("logits", size, size, 3) if release.has_nli else None,
    )
    embeddings = stacked("embedding", -1) if release.settings.sampling else None
    return release.scorer.score_samples(samples, embeddings)


def bar_unfamiliar(studies: pd.DataFrame) -> pd.DataFrame:
    """The image gate acts on the score, alike for calibration and for new studies."""
    familiar = studies["strangeness"] <= 1
    return studies.assign(familiar=familiar, score=studies["score"].where(familiar, -np.inf))


def pictures(pixels: Iterable[bytes]) -> Iterable[np.ndarray]:
    return (np.frombuffer(one, np.uint8).reshape(math.isqrt(len(one)), -1) for one in pixels)
