import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image, JpegImagePlugin
from pydicom import uid

from calibrant.cohorts.images import DamagedImage, load_image, load_image_format_1
from calibrant.errors import InputError


def pixels(path, side=32):
    return np.asarray(load_image(path, side)).astype(int)


@pytest.fixture
def twin(tmp_path, write_image):
    return pixels(write_image(tmp_path / "twin.png"))


@pytest.mark.parametrize("scale", [257, 256, 16])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bits_give_the_8_bit_picture(tmp_path, picture, twin, scale, suffix):
    Image.fromarray(picture.astype(np.uint16) * scale).save(tmp_path / f"deep.{suffix}")
    np.testing.assert_array_equal(pixels(tmp_path / f"deep.{suffix}"), twin)


def test_dicom_gives_the_upright_picture(tmp_path, picture, twin, write_dicom):
    deep = picture.astype(np.uint16) * 16
    signed = deep.astype(np.int16) - 2000
    for path in [
        write_dicom(tmp_path / "2.dcm", deep),
        write_dicom(tmp_path / "1.dcm", 4095 - deep, "MONOCHROME1"),
        write_dicom(tmp_path / "no suffix", picture, bits=8),
        write_dicom(tmp_path / "s.dcm", signed, bits=16, RescaleSlope=2, RescaleIntercept=5),
        write_dicom(
            tmp_path / "w.dcm", 4095 - deep, "MONOCHROME1", WindowCenter=2048, WindowWidth=4096
        ),
    ]:
        np.testing.assert_allclose(pixels(path), twin, atol=1)


def test_a_dicom_window_is_applied(tmp_path, picture, write_dicom):
    path = write_dicom(tmp_path / "w.dcm", picture, bits=8, WindowCenter=100.5, WindowWidth=81)
    Image.fromarray(picture.clip(60, 140)).save(tmp_path / "clipped.png")
    np.testing.assert_allclose(pixels(path), pixels(tmp_path / "clipped.png"), atol=1)


def test_colour_and_rotation_tags_change_nothing(tmp_path, picture, twin):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture)).convert("RGBA").save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(pixels(tmp_path / "turned.png"), twin)


def test_the_centre_square_is_kept(tmp_path):
    tall = np.zeros((60, 20), np.uint8)
    tall[20:40, 10:] = 255
    Image.fromarray(tall).save(tmp_path / "tall.png")
    np.testing.assert_array_equal(pixels(tmp_path / "tall.png", 20), tall[20:40])


def test_a_large_jpeg_is_decoded_at_reduced_size(tmp_path, picture, twin, monkeypatch):
    Image.fromarray(picture).resize((480, 640)).save(tmp_path / "large.jpg", quality=95)
    sizes, load = [], JpegImagePlugin.JpegImageFile.load
    monkeypatch.setattr(
        JpegImagePlugin.JpegImageFile, "load", lambda self: sizes.append(self.size) or load(self)
    )
    assert np.abs(pixels(tmp_path / "large.jpg") - twin).mean() < 2
    assert set(sizes) == {(60, 80)}


@pytest.mark.parametrize("suffix", ["jpg", "png", "dcm"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.8])
def test_a_cut_off_file_is_damaged(tmp_path, picture, write_image, write_dicom, suffix, kept):
    path = tmp_path / f"SECRET.{suffix}"
    write_dicom(path, picture, bits=8) if suffix == "dcm" else write_image(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DamagedImage) as raised:
        load_image(path, 32)
    assert "SECRET" not in str(raised.value)


def test_a_file_that_cannot_be_read_is_not_called_damaged(tmp_path):
    with pytest.raises(InputError, match="can't be read") as raised:
        load_image(tmp_path / "SECRET.jpg", 32)
    assert not isinstance(raised.value, DamagedImage) and "SECRET" not in str(raised.value)


def compress(path, syntax, frame):
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = pydicom.encaps.encapsulate([frame])
    dataset["PixelData"].is_undefined_length = True
    dataset.save_as(path)
    return path


ENCODERS = {
    uid.JPEGLosslessSV1: lambda v: imagecodecs.jpeg8_encode(v, lossless=True, bitspersample=12),
    uid.JPEGLossless: lambda v: imagecodecs.ljpeg_encode(v, bitspersample=12),
    uid.JPEGExtended12Bit: lambda v: imagecodecs.jpeg8_encode(v, 98, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda v: imagecodecs.jpeg2k_encode(
        v, codecformat="j2k", reversible=True, bitspersample=12
    ),
}


@pytest.mark.parametrize("syntax", ENCODERS)
def test_compressed_dicom_is_read_unless_cut_off(tmp_path, picture, twin, write_dicom, syntax):
    deep = picture.astype(np.uint16) * 16
    path = compress(write_dicom(tmp_path / "c.dcm", deep), syntax, ENCODERS[syntax](deep))
    np.testing.assert_allclose(pixels(path), twin, atol=1)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DamagedImage, match="cut off"):
        load_image(path, 32)


def test_jpeg_lossless_keeps_the_sign(tmp_path, picture, twin, write_dicom):
    signed = picture.astype(np.int16) * 16 - 2000
    frame = ENCODERS[uid.JPEGLosslessSV1](signed.view(np.uint16) & 4095)
    path = compress(write_dicom(tmp_path / "s.dcm", signed), uid.JPEGLosslessSV1, frame)
    np.testing.assert_array_equal(pixels(path), twin)


def test_an_unknown_compression_is_named(tmp_path, picture, write_dicom):
    path = compress(write_dicom(tmp_path / "v.dcm", picture, bits=8), uid.MPEG2MPML, b"film")
    with pytest.raises(DamagedImage, match="compression"):
        load_image(path, 32)


@pytest.mark.parametrize(
    "tags",
    [
        {"RescaleSlope": None, "RescaleIntercept": None},
        {"RescaleSlope": 0, "RescaleIntercept": 0},
        {"WindowCenter": 2000, "WindowWidth": 0},
        {"WindowCenter": None, "WindowWidth": None},
        {"WindowCenter": 9000, "WindowWidth": 10},
        {"WindowCenter": 2048, "WindowWidth": 4096, "VOILUTFunction": ""},
    ],
)
def test_a_garbled_rescale_or_window_is_skipped(tmp_path, picture, twin, write_dicom, tags):
    path = write_dicom(tmp_path / "g.dcm", picture.astype(np.uint16) * 16, **tags)
    np.testing.assert_allclose(pixels(path), twin, atol=1)


def test_dicom_needs_no_preamble(tmp_path, picture, twin, write_dicom):
    path = write_dicom(tmp_path / "p.dcm", picture, bits=8)
    whole, dataset = path.read_bytes(), pydicom.dcmread(path)
    for start in (128, 132):
        path.write_bytes(whole[start:])
        np.testing.assert_array_equal(pixels(path), twin)
    for implicit in (True, False):
        pydicom.Dataset(dict(dataset)).save_as(path, implicit_vr=implicit, little_endian=True)
        np.testing.assert_array_equal(pixels(path), twin)


@pytest.mark.parametrize(("border", "marker"), [(0, 0), (0, 65535), (65535, 4095), (1500, 4095)])
def test_padding_and_markers_leave_the_contrast(tmp_path, picture, write_dicom, border, marker):
    plain = np.pad(picture[8:56].astype(np.uint16) * 4 + 1000, 6, constant_values=1500)
    marked = np.pad(plain[6:-6, 6:-6], 6, constant_values=border)
    marked[1:3, 1:3] = marker
    Image.fromarray(marked).save(tmp_path / "marked.png")
    expected = pixels(write_dicom(tmp_path / "plain.dcm", plain), 60)[6:-6, 6:-6]
    for path in (tmp_path / "marked.png", write_dicom(tmp_path / "m.dcm", marked, bits=16)):
        np.testing.assert_array_equal(pixels(path, 60)[6:-6, 6:-6], expected)


def test_older_releases_and_finished_pictures_keep_their_stretch(tmp_path, picture):
    marked = picture[:48] // 2 + 60
    marked[0, :2] = 20, 200
    expected = np.rint((marked - 20) / 180 * 255)
    Image.fromarray(marked).save(tmp_path / "8.png")
    Image.fromarray(marked.astype(np.uint16) * 16).save(tmp_path / "16.png")
    np.testing.assert_allclose(pixels(tmp_path / "8.png", 48), expected, atol=1)
    np.testing.assert_allclose(load_image_format_1(tmp_path / "16.png", 48), expected, atol=1)


def test_an_inverse_shape_and_a_palette(tmp_path, picture, twin, write_dicom):
    palette = {}
    for colour in ("Red", "Green", "Blue"):
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        greys = np.arange(255, -1, -1, dtype="<u2") * 257
        palette[f"{colour}PaletteColorLookupTableData"] = greys.tobytes()
    inverse = {"PresentationLUTShape": "INVERSE"}
    for kind, tags in {
        "MONOCHROME1": inverse,
        "MONOCHROME2": inverse,
        "PALETTE COLOR": palette,
    }.items():
        path = write_dicom(tmp_path / "i.dcm", 255 - picture, kind, 8, **tags)
        np.testing.assert_allclose(pixels(path), twin, atol=1)


CAPPED = """
import resource, sys, psutil
from calibrant.cohorts import images
from calibrant.cohorts.images import dicom
dicom._pydicom()
cap = psutil.Process().memory_info().vms + 80_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        images.load_image(path, 32)
    except images.DamagedImage as error:
        print(error)
"""


def test_oversized_images_are_refused_in_little_memory(tmp_path, picture, write_dicom):
    for side in (13_000, 14_000):  # either side of Pillow's own limit
        Image.new("1", (side, side)).save(tmp_path / f"{side}.png")
    write_dicom(tmp_path / "large.dcm", picture, bits=8, Rows=13_000, Columns=13_000)
    deflated = write_dicom(tmp_path / "deflated.dcm", picture, bits=8)
    dataset = pydicom.dcmread(deflated)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(deflated)
    load_image(deflated, 32)
    meta = 144 + pydicom.dcmread(deflated).file_meta.FileMetaInformationGroupLength
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    zeros = packer.compress(bytes(1_000_000)) + packer.flush(zlib.Z_FULL_FLUSH)
    deflated.write_bytes(deflated.read_bytes()[:meta] + zeros * 400)
    command = [sys.executable, "-c", CAPPED, *tmp_path.iterdir()]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert printed.splitlines() == ["an image is over the limit of 100,000,000 pixels"] * 4
