"""What the image score sees of an image, where the generator doesn't tell."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calibrant.io.hashes import content_key, hash_model
from calibrant.shards.job import Runner, Work, job_identity

VECTORS = ("embedding", "spread")


@dataclass(frozen=True)
class Embedding:
    """A frozen encoder at work, as a job."""

    folder: Path
    side: int  # of the stored images
    device: str
    precision: str

    def vectors(
        self, images: Callable[[], Iterable[np.ndarray]], run: Runner
    ) -> Iterator[dict[str, np.ndarray]]:
        """For each image, what a generator would give as `Draw.vectors`."""
        for packed in run(self, images, lambda image: content_key(image.tobytes())):
            yield dict(zip(VECTORS, np.frombuffer(packed, "<f4").reshape(2, -1), strict=True))

    def identity(self) -> str:
        settings = {"model": hash_model(self.folder), "precision": self.precision}
        return job_identity(settings, __name__, "torch", "transformers")

    def load(self) -> Work:
        from calibrant.models.image_encoder import ImageEncoder

        encoder = ImageEncoder(self.folder, self.side, self.device, self.precision)
        return lambda images: [row.astype("<f4").tobytes() for row in encoder.encode(images)]
