"""From pictures to the encoder's input, as a folder's `preprocessor_config.json` describes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

FILE = "preprocessor_config.json"

Picture = Image.Image | np.ndarray


class Preprocessing:
    """Resize, crop and normalise. What `config` leaves out is as for ViT's own processor."""

    def __init__(self, config: dict[str, Any], side: int) -> None:
        defaults = {
            "image_processor_type": "ViTImageProcessor",
            "do_resize": True,
            "size": {"height": side, "width": side},
            "resample": int(Image.Resampling.BILINEAR),
            "do_center_crop": False,
            "do_rescale": True,
            "rescale_factor": 1 / 255,
            "do_normalize": True,
            "image_mean": [0.5] * 3,
            "image_std": [0.5] * 3,
        }
        given = {key: value for key, value in config.items() if value is not None}
        self.config: dict[str, Any] = defaults | given

    @classmethod
    def load(cls, folder: Path, side: int) -> "Preprocessing":
        if (folder / FILE).exists():
            return cls(json.loads((folder / FILE).read_bytes()), side)
        combined = folder / "processor_config.json"
        parts = json.loads(combined.read_bytes()) if combined.exists() else {}
        return cls(parts.get("image_processor", {}), side)

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps(self.config, indent=2, sort_keys=True) + "\n")

    def centre_cropping(self, side: int) -> "Preprocessing":
        """The same normalisation after a central square crop, which is how cohorts are stored."""
        kept = {key: self.config[key] for key in ("do_normalize", "image_mean", "image_std")}
        cropping = {
            "image_processor_type": "CLIPImageProcessor",  # ViT's own can only squash
            "size": {"shortest_edge": side},
            "do_center_crop": True,
            "crop_size": {"height": side, "width": side},
        }
        return Preprocessing(kept | cropping, side)

    def fit(self, picture: Picture) -> np.ndarray:
        """The picture at the encoder's size: uint8, (height, width, 3) or, if grey, (..., 1)."""
        image = _eight_bit(_upright(picture))
        if self.config["do_resize"]:
            image = image.resize(_size(self.config["size"], image), self.config["resample"])
        if self.config["do_center_crop"]:
            width, height = _size(self.config["crop_size"], image)
            left, top = (image.width - width) // 2, (image.height - height) // 2
            image = image.crop((left, top, left + width, top + height))
        pixels = np.atleast_3d(np.asarray(image))
        is_grey = pixels.shape[2] == 1 or (pixels == pixels[..., :1]).all()
        return pixels[..., :1] if is_grey else pixels

    def normalise(self, fitted: Sequence[np.ndarray], device: torch.device) -> Tensor:
        """Pixel values, (pictures, 3, height, width), from the results of `fit`."""
        stacked = torch.from_numpy(np.stack(np.broadcast_arrays(*fitted)))
        values = stacked.to(device).permute(0, 3, 1, 2).float()
        if self.config["do_rescale"]:
            values *= self.config["rescale_factor"]
        if self.config["do_normalize"]:
            mean = values.new_tensor(self.config["image_mean"]).view(-1, 1, 1)
            spread = values.new_tensor(self.config["image_std"]).view(-1, 1, 1)
            values = (values - mean).div_(spread)
        return values.expand(-1, 3, -1, -1)


def _upright(picture: Picture) -> Image.Image:
    if isinstance(picture, np.ndarray):
        return Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture)
    return ImageOps.exif_transpose(picture) or picture


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # 12 or 16 bits, which Pillow would clip at 255
        values = np.asarray(image, dtype=np.float32)
        stretched = (values - values.min()) * 255 / (np.ptp(values) or 1)
        return Image.fromarray(np.rint(stretched).astype(np.uint8))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _size(size: int | dict[str, int], image: Image.Image) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    if edge := size.get("shortest_edge"):
        return edge * image.width // min(image.size), edge * image.height // min(image.size)
    return size["width"], size["height"]
