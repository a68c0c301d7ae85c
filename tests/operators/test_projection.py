import numpy as np
import pytest
from support import chords, ellipse, error

import wellposed as wp

DEGREES = np.random.default_rng(0).uniform(0, 360, 24)
BEAMS = {
    "parallel": lambda **k: wp.ParallelBeam(
        (256, 256), DEGREES, 200, bin_width=0.7, pixel_size=0.5, **k
    ),
    "fan": lambda **k: wp.FanBeam(
        (256, 256), DEGREES, 200, 200, 300, bin_width=1.1, pixel_size=0.5, **k
    ),
}


@pytest.mark.parametrize("center", [None, 90.3])
@pytest.mark.parametrize("beam", BEAMS)
def test_ellipse_has_its_analytic_projections(beam, center):
    A, (image, shape) = BEAMS[beam](center=center), ellipse(256, 0.5)
    assert error(A(image), chords(shape, A)) < 0.01


@pytest.mark.parametrize("beam", BEAMS)
def test_geometry_is_astras(beam):
    astra = pytest.importorskip("astra")
    A, image = BEAMS[beam](), ellipse(256)[0].astype("f4") + 0.2  # reaches the corners
    kind, kernel, distances = (
        ("fanflat", "line_fanflat", (200, 100)) if beam == "fan" else ("parallel", "linear", ())
    )
    rays = astra.create_proj_geom(kind, A.bin_width, A.bins, np.deg2rad(DEGREES), *distances)
    volume = astra.create_vol_geom(256, 256, -64, 64, -64, 64)
    assert (
        error(A(image), astra.OpTomo(astra.create_projector(kernel, rays, volume)).FP(image)) < 0.01
    )


def test_radians_are_named():
    with pytest.raises(wp.InputError, match="radians"):
        wp.ParallelBeam((8, 8), np.linspace(0, np.pi, 30), 8)


def test_source_inside_the_image_is_refused():
    with pytest.raises(wp.InputError, match="one unit"):
        wp.FanBeam((512, 512), DEGREES, 8, 41, 55)
