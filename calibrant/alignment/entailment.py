"""NLI logits among each study's samples."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from calibrant.io.hashes import content_key, hash_model
from calibrant.models.nli import NliModel, distinct_pairs, logit_matrix
from calibrant.models.runtime import limit_kernel_caches
from calibrant.models.text.batches import normalise
from calibrant.shards.job import Runner, Work, job_identity


@dataclass(frozen=True)
class Comparing:
    """An NLI model at work, as a job. A pair's result is its three logits, and 1 if it was cut."""

    folder: Path
    device: str = "auto"
    precision: str = "auto"
    mend_pairs: bool = True

    def logits(
        self, studies: Callable[[], Iterable[Sequence[str]]], run: Runner
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each study, (premise, hypothesis, 3), and whether each distinct pair was cut."""

        def tidy() -> Iterator[list[str]]:
            return ([normalise(text) for text in texts] for texts in studies())

        def pairs() -> Iterator[tuple[str, str]]:
            return (pair for texts in tidy() for pair in distinct_pairs(texts))

        results = run(self, pairs, lambda pair: content_key(*pair))
        for texts in tidy():
            packed = b"".join(islice(results, len(distinct_pairs(texts))))
            rows = np.frombuffer(packed, np.float32).reshape(-1, 4)
            yield logit_matrix(texts, rows[:, :3]), rows[:, 3] > 0

    def identity(self) -> str:
        model = hash_model(self.folder), self.mend_pairs
        settings = {"model": model, "precision": self.precision}
        return job_identity(settings, __name__, "torch", "transformers", "tokenizers")

    def load(self) -> Work:
        limit_kernel_caches()
        model = NliModel.load(self.folder, self.device, self.precision, mend_pairs=self.mend_pairs)
        return lambda pairs: [row.tobytes() for row in np.column_stack(model.score(pairs))]
