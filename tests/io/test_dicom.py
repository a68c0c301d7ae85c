"""DICOM is read in physical values, and written as a derived series."""

import importlib.resources
from pathlib import Path

import numpy as np
import pydicom
import pydicom.data
import pytest
from pydicom.pixels import apply_color_lut, apply_modality_lut
from pytest import approx
from support import random

import wellposed as wp

SAMPLES = {
    path.name: path
    for folder in (
        Path(pydicom.__file__).parent / "data/test_files",
        Path(importlib.resources.files("data_store") / "data"),
    )
    for path in sorted(folder.glob("*.dcm"))
}
STORED = (1100 + 10 * random((16, 20))).astype("i2")
QUICKLY = "--method tikhonov --noise 10"


def dataset(**elements):
    made = pydicom.Dataset()
    made.update(elements)
    return made


def saved(path, stored=STORED, padding=(), **elements):
    """As a CT slice whose intercept is −1024."""
    file = pydicom.dcmread(SAMPLES["CT_small.dcm"])
    file.set_pixel_data(stored, "MONOCHROME2", 16)
    file.update(elements)
    for name, value in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), padding, strict=False):
        file.add_new(name, "SS", value)
    Path(path).parent.mkdir(exist_ok=True)
    file.save_as(path)
    return path


def by_pydicom(path):
    """Its frames in physical values, and where those are no padding."""
    file = pydicom.dcmread(path, force=True)
    stored = file.pixel_array
    if file.PhotometricInterpretation == "PALETTE COLOR":
        return apply_color_lut(stored, file), ...
    groups = file.get("SharedFunctionalGroupsSequence", [{}])[0]
    groups = groups.get("PixelValueTransformationSequence", [file])[0]
    values = apply_modality_lut(stored, groups) * float(file.get("DoseGridScaling") or 1)
    return values, (stored != file.get("PixelPaddingValue")) & (values >= -1024)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [n for n, p in SAMPLES.items() if p.stat().st_size < 1.5e6])
def test_every_sample_reads_as_pydicom_reads_it(name):
    try:
        image = wp.read_image(SAMPLES[name])
    except wp.InputError as refusal:
        with pytest.raises(Exception):  # noqa: B017  (pydicom has no image either)
            pydicom.dcmread(SAMPLES[name], force=True).pixel_array  # noqa: B018
        assert "truncat" not in str(refusal).replace(name, "") or "truncat" in name
        return
    if "TransferSyntaxUID" in pydicom.dcmread(SAMPLES[name], force=True).file_meta:
        expected, counts = by_pydicom(SAMPLES[name])
        # Frames may have been put in order.
        assert np.allclose(np.sort(image.values[counts], None), np.sort(expected[counts], None))
        assert image.lead or np.allclose(image.values[counts], expected[counts])


@pytest.mark.parametrize(
    ("packed", "plain", "leeway"),
    [
        ("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm", 0),
        ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb_rle.dcm", 0),
        ("emri_small_jpeg_ls_lossless.dcm", "emri_small.dcm", 0),
        ("SC_rgb_jls_lossy_line.dcm", "SC_rgb_rle.dcm", 3),
        ("SC_rgb_jls_lossy_sample.dcm", "SC_rgb_rle.dcm", 3),
    ],
)
def test_compressed_samples_equal_their_twins(packed, plain, leeway):
    expected = pydicom.dcmread(SAMPLES[plain]).pixel_array
    assert np.abs(wp.read_image(SAMPLES[packed]).values - expected.astype(float)).max() <= leeway


def test_a_file_needs_no_preamble(tmp_path):
    (tmp_path / "b.dcm").write_bytes(saved(tmp_path / "a.dcm").read_bytes()[132:])
    assert np.array_equal(wp.read_image(tmp_path / "b.dcm").values, STORED - 1024)


def test_padding_is_air_in_ct_and_else_black(tmp_path):
    stored = STORED.copy()
    stored[0], stored[1] = 3000, 3050
    assert (
        wp.read_image(saved(tmp_path / "a.dcm", stored, (3000, 3100))).values[:2] == -1000
    ).all()
    other = {"Modality": "CR", "PhotometricInterpretation": "MONOCHROME1"}
    image = wp.read_image(saved(tmp_path / "a.dcm", stored, (3100, 3000), **other))
    assert image.inverted and (image.values[:2] == image.values[2:].max()).all()


def test_only_hounsfield_units_end_at_air(tmp_path):
    image = wp.read_image(saved(tmp_path / "a.dcm", RescaleIntercept=-5000, RescaleType="Z_EFF"))
    assert np.array_equal(image.values, STORED - 5000) and image.unit == "Z_EFF"


def test_frames_are_ordered_by_echo_and_position(tmp_path):
    places = [(z, echo) for z in (3, 0, 1.5) for echo in (20, 10)]
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=[0, 0, z])],
            MREchoSequence=[dataset(EffectiveEchoTime=echo)],
            PixelValueTransformationSequence=[dataset(RescaleSlope=1, RescaleIntercept=echo + z)],
        )
        for z, echo in places
    ]
    path = saved(
        tmp_path / "a.dcm", np.stack([0 * STORED] * 6), PerFrameFunctionalGroupsSequence=frames
    )
    image = wp.read_image(path)
    wp.write_image(tmp_path / "b.dcm", image.values, image)
    for each in (image, wp.read_image(tmp_path / "b.dcm")):
        assert each.values[..., 0, 0].tolist() == [[10, 11.5, 13], [20, 21.5, 23]]
        assert each.spacing.depth == 1.5


def test_the_echoes_of_a_series_are_volumes_of_their_own(run):
    for k, (z, echo) in enumerate((z, echo) for z in (2, 0) for echo in (1, 2)):
        place = {"ImagePositionPatient": [0, 0, z], "EchoNumbers": echo, "InstanceNumber": k}
        saved(f"in/{k}", STORED + np.int16(100 * echo + 10 * z), **place)
    run(f"denoise in -o a.npy {QUICKLY}")
    assert np.load("a.npy").mean((2, 3)) == approx(np.array([[176, 196], [276, 296]]), abs=2)


def test_a_series_comes_out_as_a_derived_one(run, refused):
    sources = [pydicom.dcmread(saved(f"in/IM{z}", ImagePositionPatient=[0, 0, z])) for z in (0, 1)]
    refused(f"denoise in -o a.dcm {QUICKLY}", "--format dcm")
    run(f"denoise in -o out/ --format dcm {QUICKLY}")
    run(f"denoise in/IM1 -o exact.npy {QUICKLY}")
    results = [pydicom.dcmread(f"out/IM{z}.dcm") for z in (0, 1)]
    assert apply_modality_lut(results[1].pixel_array, results[1]) == approx(
        np.load("exact.npy"), abs=0.5
    )
    assert len({file.SOPInstanceUID for file in results + sources}) == 4
    assert (
        results[0].SeriesInstanceUID == results[1].SeriesInstanceUID != sources[0].SeriesInstanceUID
    )
    for result, source in zip(results, sources, strict=True):
        assert result.ImageType[0] == "DERIVED" and result.PatientID == source.PatientID
        assert result.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert result.ImagePositionPatient == source.ImagePositionPatient
    refused(f"denoise exact.npy -o b.dcm {QUICKLY}", "only from DICOM")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    ["MR_small_bigendian.dcm", "SC_rgb_jpeg_gdcm.dcm", "examples_palette.dcm", "emri_small.dcm"],
)
def test_any_kind_of_source_is_written_as_it_was_read(name, tmp_path):
    image = wp.read_image(SAMPLES[name])
    wp.write_image(tmp_path / "a.dcm", image.values.astype("f4"), image)
    assert np.array_equal(wp.read_image(tmp_path / "a.dcm").values, image.values)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [({"ImageOrientationPatient": [1, 0, 0, 0, 0, 1]}, "is turned"), ({}, "shares its position")],
)
def test_a_scout_or_a_copy_is_no_slice(refused, odd, cause):
    for z in range(3):
        saved(f"in/{z}", ImagePositionPatient=[0, 0, z])
    saved("in/odd", ImagePositionPatient=[0, 0, 1], **odd)
    refused(f"denoise in -o a.npy {QUICKLY}", cause)
