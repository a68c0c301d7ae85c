"""A picture's values become light by the curve that its file states."""

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageCms
import PIL.PngImagePlugin
import pytest
from pytest import approx

import wellposed as wp
from wellposed.io.curves import SRGB, Curve

CODES = np.arange(256, dtype="u1").reshape(16, 16)
SHARES = CODES / 255
IN_SRGB = np.where(SHARES > 0.04045, ((SHARES + 0.055) / 1.055) ** 2.4, SHARES / 12.92)


def with_gamma(gamma):
    chunks = PIL.PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", round(1e5 * gamma).to_bytes(4))
    return {"pnginfo": chunks}


def with_profile(*name, **options):
    return {"icc_profile": imagecodecs.cms_profile(*name, **options)}


@pytest.mark.parametrize(
    ("mode", "tags", "light"),
    [
        ("RGB", {}, SHARES),
        ("RGB", with_profile("srgb"), IN_SRGB),
        ("RGB", with_profile("displayp3"), IN_SRGB),
        ("RGB", with_profile("adobergb"), SHARES**2.2),
        ("RGB", with_profile("linearrgb"), SHARES),
        ("RGB", {"icc_profile": imagecodecs.cms_profile("srgb")[:90]}, SHARES),
        ("L", with_profile("gray", gamma=1.8), SHARES**1.8),
        ("L", with_gamma(0.5), SHARES**2),
        ("RGB", with_gamma(0.5), SHARES**2),
    ],
)
def test_the_curve_counts_and_outlasts_floats(mode, tags, light, tmp_path):
    PIL.Image.fromarray(CODES).convert(mode).save(source := tmp_path / "a.png", **tags)
    for target in (tmp_path / "b.tif", tmp_path / "c.tif", tmp_path / "d.png", None):
        image = wp.read_image(source)
        found = image.in_linear_light()
        if image.curve is not None or target is not None:
            assert (found[..., 1] if image.color else found) / 255 == approx(light, abs=2e-3)
        assert image.encoded(found) == approx(image.values, abs=0.1)
        if target is not None:
            wp.write_image(source := target, image.values.astype("f4"), image)


@pytest.mark.parametrize("curve", [SRGB, Curve.of_gamma(0.4)])
def test_values_beyond_black_and_white_are_kept(curve):
    values = np.array([-30, 0, 100, 255, 400])
    assert curve.from_linear(curve.to_linear(values, 255), 255) == approx(values, abs=0.5)


def test_all_frames_of_an_animated_png_are_read(tmp_path):
    frames = np.stack([CODES // k for k in (1, 2, 3, 4)])
    first, *rest = map(PIL.Image.fromarray, frames)
    first.save(tmp_path / "a.png", save_all=True, append_images=rest)
    assert np.array_equal(wp.read_image(tmp_path / "a.png").values, frames)
