"""Run a release's models on studies, by the jobs that the stages run. Each loads when needed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.alignment.evidence import SAMPLE_COLUMNS
from calibrant.annotators import Labelling, take_labels
from calibrant.criteria import Texts
from calibrant.errors import InputError
from calibrant.generators import Draw, Drawing, Input
from calibrant.live.image_gate import pictures
from calibrant.live.release import LABELER, NLI, Machine, Release
from calibrant.models.sampling.settings import Sampling
from calibrant.shards.job import InMemory


class Models:
    def __init__(self, release: Release, machine: Machine) -> None:
        self.release = release
        self.machine = machine
        self._where = machine.device, release.settings.precision
        self._run = InMemory()

    def assess(self, studies: pd.DataFrame) -> pd.DataFrame:
        """From `pixels`, or from SAMPLE_COLUMNS for a team's own generator, to all the evidence.

        That is SAMPLE_COLUMNS, `embedding`, `labels` and `logits`, flat; the draft's `sample`,
        `draft`, `gate` and labels; and `strangeness`, `familiar`, `stratum` and `score`.
        """
        release, drawn = self.release, self.draw(studies)
        drawn["labels"] = list(self.label(drawn["texts"]))
        drawn["logits"] = self.compare(drawn["texts"].tolist()) if release.has_nli else None
        return release.gated(drawn.join(release.scorer.score_samples(drawn)), studies["pixels"])

    def judge(self, drafts: pd.DataFrame, outcomes: pd.DataFrame) -> np.ndarray:
        """Whether each `draft` is aligned: by `verdict` or by `report`, as at calibration."""
        criterion, columns = self.release.criterion, list(self.release.annotator.columns)
        if lacking := (~self.release.can_judge(outcomes)).sum():
            need = {"verdict": "a verdict in a column named aligned", "report": "its report"}
            raise InputError(
                f"{lacking:,} studies can't be judged as those of calibration were: each needs "
                f"{need[criterion.needs]}."
            )
        read = Texts.of(drafts["draft"], drafts[columns].to_numpy(np.int8))
        reports = outcomes["report"].to_numpy(object)
        if criterion.needs == "verdict":
            references = Texts(reports, 0 * read.labels, outcomes["verdict"].to_numpy(bool))
        else:
            references = Texts(reports, self.label([[report] for report in reports]))
        return criterion.aligned(read, references)

    def draw(self, studies: pd.DataFrame) -> pd.DataFrame:
        """SAMPLE_COLUMNS and `embedding`."""
        if self.release.takes_images:
            inputs = [Input(picture) for picture in pictures(studies["pixels"])]
        else:
            inputs = [Input(samples=Draw(*row)) for row in studies[SAMPLE_COLUMNS].to_numpy()]
        sampling = Sampling(**self.release.settings.sampling or {})
        job = Drawing(self.release.generator, sampling, *self._where)
        columns = [*SAMPLE_COLUMNS, "embedding"]
        draws = job.draws(lambda: inputs, self._run)
        rows = [[getattr(draw, column) for column in columns] for draw in draws]
        return pd.DataFrame(rows, studies.index, columns)

    def label(self, studies: Sequence[Sequence[str]] | pd.Series) -> np.ndarray:
        """(n, M * k) class codes."""
        checkpoint = self.release.settings.checkpoint
        if checkpoint and not Path(checkpoint).expanduser().exists():
            checkpoint = self.machine.checkpoint or checkpoint
        weights = Path(checkpoint) if checkpoint else None
        job = Labelling(self.release.folder / LABELER, weights, *self._where)
        texts = [text for some in studies for text in some]
        classes, _ = take_labels(job.labels(lambda: texts, self._run), len(texts))
        return classes.reshape(len(studies), -1)

    def compare(self, studies: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """M * M * 3 logits for each study."""
        from calibrant.alignment.entailment import Comparing

        job = Comparing(self.release.folder / NLI, *self._where, self.release.mends_nli_pairs)
        return [logits.ravel() for logits, _ in job.logits(lambda: studies, self._run)]
