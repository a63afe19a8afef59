"""Why a file gives no picture."""

from calibrant.errors import InputError
from calibrant.limits import IMAGE_PIXELS


class DamagedImage(InputError):
    """The file was read, and gives no whole picture."""

    reason = "damaged image"


class OversizedImage(DamagedImage):
    reason = f"image over the limit of {IMAGE_PIXELS:,} pixels"

    def __init__(self) -> None:
        super().__init__(f"an image is over the limit of {IMAGE_PIXELS:,} pixels")


class UnsupportedImage(DamagedImage):
    """The file may be whole, but no decoder knows its compression."""

    reason = "image in an unsupported compression"


def check_size(pixels: float) -> None:
    if pixels > IMAGE_PIXELS:
        raise OversizedImage
