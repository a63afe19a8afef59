"""A frozen image encoder, for generators that don't tell what they saw."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from calibrant.models.batching import BatchLimit
from calibrant.models.dense import freeze_linears
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.models.vit_gpt2.start import pretrained_encoder

IMAGES_AT_ONCE = {"cpu": 4, "cuda": 128}


class ImageEncoder:
    def __init__(self, folder: Path, side: int, device: str, precision: str) -> None:
        """`side` is that of the stored images."""
        self._device = pick_device(device)
        self._dtype = pick_dtype(self._device, precision)
        self._model, self._preprocessing = pretrained_encoder(folder, side, "embed.encoder")
        self._model.to(self._device).eval()
        if self._device.type == "cpu":  # where fused attention is slower
            self._model.set_attn_implementation("eager")
        freeze_linears(self._model, self._dtype)
        self._limit = BatchLimit(IMAGES_AT_ONCE["cpu" if self._device.type == "cpu" else "cuda"])

    def encode(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """The mean and the standard deviation of each image's states: (n, 2, width) float32."""
        return np.concatenate(list(self._limit.run(self._encode_batch, images)))

    @torch.inference_mode()
    def _encode_batch(self, images: Sequence[np.ndarray]) -> np.ndarray:
        fitted = [self._preprocessing.fit(image) for image in images]
        pixel_values = self._preprocessing.normalise(fitted, self._device)
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            states = self._model(pixel_values=pixel_values).last_hidden_state.float()
        return torch.stack([states.mean(1), states.std(1)], 1).cpu().numpy()
