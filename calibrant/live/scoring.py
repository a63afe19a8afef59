"""Run a release's models on studies, by the jobs that the stages run. Each loads when needed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.alignment.embedding import Embedding
from calibrant.alignment.evidence import SAMPLE_COLUMNS
from calibrant.annotators import Labelling, take_labels
from calibrant.criteria import Texts
from calibrant.errors import InputError
from calibrant.generators import Draw, Drawing, Input, Served
from calibrant.live.image_gate import pictures
from calibrant.live.release import ENCODER, LABELER, NLI, Machine, Release
from calibrant.models.sampling.settings import Sampling
from calibrant.shards.job import InMemory


class Models:
    def __init__(self, release: Release, machine: Machine, store: Path | None = None) -> None:
        """In the folder `store`, an endpoint's replies outlast an outage."""
        self.release = release
        self._replies = store and store / "replies"
        self.machine = machine
        self._where = machine.device, release.settings.precision
        self._run = InMemory()

    def assess(self, studies: pd.DataFrame) -> pd.DataFrame:
        """From the release's `input_columns`, and `pixels` in any case, to all the evidence.

        That is SAMPLE_COLUMNS, `embedding`, `labels` and `logits`, flat; the draft's `sample`,
        `draft`, `gate` and labels; and `strangeness`, `familiar`, `stratum`, `score` and `chances`.
        """
        self.check_signature()
        release, drawn = self.release, self.draw(studies)
        self.check_signature()
        if release.has_encoder:
            drawn["embedding"] = self.encode(studies)
        drawn["labels"] = list(self.label(drawn["texts"]))
        drawn["logits"] = self.compare(drawn["texts"].tolist()) if release.has_nli else None
        return release.gated(drawn.join(release.scorer.score_samples(drawn)), studies["pixels"])

    def check_signature(self) -> None:
        """A model that lies elsewhere can't be hashed or probed, so it is asked who it is."""
        release, generator = self.release, self.release.generator
        why = isinstance(generator, Served) and generator.changed(release.settings.signature)
        if not why:
            return
        lead = f"release {release.name} passes nothing" if release.files else "nothing was released"
        raise InputError(
            f"{lead}, as its model is not the one that was calibrated: {why.rstrip('.')}. Serve "
            "that model again; or change generate.model.revision in params.yaml, so that the run "
            "samples anew, and run `calibrant run reports` and then `calibrant release --promote`. "
            "Until then, all that is undecided waits."
        )

    def judge(self, drafts: pd.DataFrame, outcomes: pd.DataFrame) -> np.ndarray:
        """Whether each `draft` is aligned: by `verdict` or by `report`, as at calibration."""
        criterion, columns = self.release.criterion, list(self.release.annotator.columns)
        if lacking := (~self.release.can_judge(outcomes)).sum():
            need = {"verdict": "a verdict in a column named aligned", "report": "its report"}
            fault = f"{lacking:,} studies can't be judged as those of calibration were: each needs"
            raise InputError(self.release.worded(f"{fault} {need[criterion.needs]}."))
        read = Texts.of(drafts["draft"], drafts[columns].to_numpy(np.int8))
        reports = outcomes["report"].to_numpy(object)
        if criterion.needs == "verdict":
            references = Texts(reports, 0 * read.labels, outcomes["verdict"].to_numpy(bool))
        else:
            references = Texts(reports, self.label([[report] for report in reports]))
        return criterion.aligned(read, references)

    def draw(self, studies: pd.DataFrame) -> pd.DataFrame:
        """SAMPLE_COLUMNS and `embedding`."""
        inputs = self._inputs(studies)
        sampling = Sampling(**self.release.settings.sampling or {})
        job = Drawing(self.release.generator, sampling, *self._where)
        columns = [*SAMPLE_COLUMNS, "embedding"]
        if isinstance(job.generator, Served) and (store := self._replies):
            draws = job.generator.resume(sampling, lambda: inputs, store, store / "signature.json")
        else:
            draws = job.draws(lambda: inputs, self._run)
        rows = [[getattr(draw, column) for column in columns] for draw in draws]
        return pd.DataFrame(rows, studies.index, columns)

    def _inputs(self, studies: pd.DataFrame) -> list[Input]:
        generator = self.release.generator
        if generator.takes == "samples":
            return [Input(samples=Draw(*row)) for row in studies[SAMPLE_COLUMNS].to_numpy()]
        names = self.release.settings.fields
        cells = studies[self.release.field_columns].to_numpy(object)
        rows = [dict(zip(names, row, strict=True)) for row in cells]
        if generator.takes == "text":
            return [Input(fields=row) for row in rows]
        images = pictures(studies["pixels"])
        return [Input(image, fields=row) for image, row in zip(images, rows, strict=True)]

    def encode(self, studies: pd.DataFrame) -> list[np.ndarray]:
        """Each image's vectors, side by side."""
        release = self.release
        job = Embedding(release.folder / ENCODER, release.settings.image_size, *self._where)
        vectors = job.vectors(lambda: pictures(studies["pixels"]), self._run)
        return [np.hstack(list(parts.values())) for parts in vectors]

    def label(self, studies: Sequence[Sequence[str]] | pd.Series) -> np.ndarray:
        """(n, M * k) class codes."""
        if not self.release.annotator.columns:
            return np.zeros((len(studies), 0), np.int8)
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
