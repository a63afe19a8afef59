import numpy as np
import pydicom
import pytest
from PIL import Image

from calibrant.review.film import film_of

RAMP = np.arange(4096, dtype=np.uint16).reshape(32, 128)


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
def test_dicom_keeps_the_levels_that_its_window_clips(tmp_path, photometric):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.DigitalXRayImageStorageForPresentation
    dataset.set_pixel_data(RAMP, photometric, 12)
    dataset.update({"WindowCenter": 1000, "WindowWidth": 400})
    dataset.save_as(tmp_path / "film", enforce_file_format=True)
    film, inverse = film_of(tmp_path / "film", None), photometric == "MONOCHROME1"
    assert (film.levels == (4095 - RAMP if inverse else RAMP)).all() and not film.notice
    assert (film.black, film.white) == ((2896, 3295) if inverse else (800, 1199))


@pytest.mark.parametrize(
    ("name", "levels"),
    [("a.png", RAMP * 16), ("a.png", RAMP.astype(np.uint8)), ("a.tif", RAMP / np.float32(7))],
)
def test_pictures_keep_their_size_and_every_level(tmp_path, name, levels):
    Image.fromarray(levels).save(tmp_path / name)
    film = film_of(tmp_path / name, None)
    assert film.levels.shape == levels.shape
    assert len(np.unique(film.levels)) == len(np.unique(levels))


def test_the_stored_picture_stands_in_with_a_notice(tmp_path):
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    for image, why in [
        (None, "gone"),
        (tmp_path / "no", "gone"),
        (tmp_path / "cut.png", "damaged"),
    ]:
        film = film_of(image, bytes(range(16)))
        assert film.levels.shape == (4, 4) and why in film.notice and "4 by 4" in film.notice
