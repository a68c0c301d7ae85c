"""The flaws of real scans are corrected, and a sound scan is left alone."""

from functools import cache

import h5py
import numpy as np
import pytest
import tifffile
from pytest import approx
from scans import BINS, HALF_TURN, SAMPLE, counted, decibels, integrals, noisy, saved, truth
from scipy import ndimage
from support import random, real_file

import wellposed as wp

ACROSS, FULL_TURN = np.linspace(-1, 1, BINS), np.arange(0, 360, 3.0)
NOTHING = {"repair": False, "air": False, "rings": False}


def zingers(counts):
    counts.flat[np.random.default_rng(1).choice(counts.size, 12)] = 50_000
    return counts


def faulty_columns(counts):
    counts[:, 30] = 3000 + 40 * random(len(counts))  # stuck
    counts[:, 57:59] = 0.3 * counts[:, 57:59] + 2000  # deaf
    counts[:, 38] = counts[:, 70] = 0  # the second on the edge of a stripe
    return counts


def stripes(counts):
    counts[:, 24] *= 0.93
    counts[:, 61:70] *= 1.08
    return counts


FLAWS = {
    "stripes": stripes,
    "other exposure": lambda counts: 0.8 * counts,
    "fading beam": lambda counts: counts * np.linspace(1, 0.8, len(counts))[:, None],
    "flicker": lambda counts: counts * (1 + 0.03 * random((len(counts), 1))),
    "sloping air": lambda counts: counts * (1 + 0.05 * ACROSS),
    "faulty columns": faulty_columns,
    "zingers": zingers,
}


def from_counts(counts, flats=8000, **options):
    scan = wp.Scan(-np.log(counts.clip(1) / flats)[:, None], HALF_TURN)
    return wp.ct(scan, method="ridge-ct", **options)


@cache
def sound_score():
    return decibels(from_counts(counted(integrals(center=49.2)), **NOTHING).image, truth())


@pytest.mark.slow
@pytest.mark.parametrize("names", [*([name] for name in FLAWS), list(FLAWS)], ids=[*FLAWS, "all"])
def test_a_flaw_costs_little(names):
    counts = counted(integrals(center=49.2))
    for name in names:
        counts = FLAWS[name](counts)
    result = from_counts(counts)
    assert decibels(result.image, truth()) > sound_score() - 1.5
    assert result.center == approx(49.2, abs=0.15)
    assert not any("wider" in note for note in result.notes)


@pytest.mark.parametrize(
    "discs",
    [
        SAMPLE,
        (*SAMPLE, (0, 0, 1.2, 0.3)),
        ((0, 0, 40, 0.1), (0, 0, 37, -0.1)),
        ((4, 3, 66, 0.01),),
        ((0, 0, 47, 0.1), (0, 0, 44, -0.1)),
        ((0, 0, 100, 0.01), *SAMPLE[1:]),
        ((0, 2.5, 3, 0.2), (0, 0, 40, 0.01)),
        ((0, 3, 8, 0.1), (0, 3, 5, -0.1)),
        ((0, 2, 36, 0.04), (0, 2, 33, -0.04)),
    ],
    ids=[
        "plain",
        "wire",
        "tube",
        "wide",
        "tight-tube",
        "far-wider",
        "wire-near-axis",
        "capillary",
        "shifted-tube",
    ],
)
def test_a_sound_scan_is_left_alone(discs):
    y, options = noisy(integrals(discs=discs)), {"method": "fbp", "center": 47.5}
    corrected, raw = (wp.ct(y, HALF_TURN, **options, **more).image for more in ({}, NOTHING))
    assert decibels(corrected, truth(discs)) > decibels(raw, truth(discs)) - 0.1


@pytest.mark.parametrize(
    ("degrees", "center", "radius"), [(FULL_TURN, 20.3, 35), (HALF_TURN, 51.3, 43)]
)
def test_a_wall_near_or_without_a_mirror_image_is_no_stripe(degrees, center, radius):
    tube = (0.3, 0.2, radius, 0.04), (0.3, 0.2, radius - 3, -0.04)
    y, options = noisy(integrals(degrees, center, tube)), {"method": "fbp", "center": center}
    corrected, raw = (wp.ct(y, degrees, **options, **more).image for more in ({}, NOTHING))
    assert np.std(corrected - raw) < 0.01 * np.ptp(raw)


def test_angles_may_wrap_around():
    y = noisy(integrals(HALF_TURN - 90, 50.3))
    plain, wrapped = (wp.ct(y, a, method="fbp") for a in (HALF_TURN - 90, (HALF_TURN - 90) % 360))
    assert np.allclose(plain.image, wrapped.image, atol=1e-5)


def test_a_plate_that_is_seen_edge_on_is_no_zinger():
    plate = np.zeros((BINS, BINS), "f4")
    plate[8:88, 60:62] = 0.03
    y = noisy(wp.ParallelBeam(plate.shape, FULL_TURN, BINS)(plate))
    sound = wp.ct(y, FULL_TURN, method="fbp", **NOTHING).image
    y[7, 20] += 2
    result = wp.ct(y, FULL_TURN, method="fbp")
    assert result.repaired == 1
    assert decibels(result.image, plate) > decibels(sound, plate) - 0.1


@pytest.mark.parametrize("columns", [[0], [1], [0, 1, 2], [95], [30, 31], [47, 48]])
def test_a_stuck_column_is_found_anywhere(columns):
    y = noisy(integrals())
    expected = decibels(wp.ct(y, HALF_TURN, method="fbp").image, truth())
    y[:, columns] = 5
    assert decibels(wp.ct(y, HALF_TURN, method="fbp").image, truth()) > expected - 0.5


@pytest.mark.parametrize(
    "offsets",
    [
        0.1 * np.exp(-(((np.arange(BINS) - 27) / 2.5) ** 2) / 2),
        -0.15 * np.exp(-(((np.arange(BINS) - 70) / 4) ** 2) / 2),
        0.1 * (np.abs(np.arange(BINS) - 72) < 5),
        0.3 * (np.arange(BINS) < 6),
    ],
    ids=["dust", "wide dust", "an edge on the sample's", "at the end"],
)
@pytest.mark.parametrize("degrees", [HALF_TURN, FULL_TURN], ids=["half", "full"])
def test_a_stripe_may_have_any_shape(offsets, degrees):
    y = noisy(integrals(degrees))
    sound, found = (wp.ct(each, degrees, method="fbp").image for each in (y, y + offsets))
    left = wp.ct(y + offsets, degrees, method="fbp", **NOTHING).image
    assert np.std(found - sound) < 0.45 * np.std(left - sound)


@pytest.mark.parametrize(
    ("degrees", "center", "place"),
    [(HALF_TURN[:94], 47.5, 27), (HALF_TURN[:110], 47.5, 69), (FULL_TURN, 15.3, 62)],
    ids=["140°", "165°", "offset axis"],
)
def test_a_soft_stripe_needs_no_opposite_view(degrees, center, place):
    wider = (3, 2, 72, 0.01) if center < 20 else (1, 2, 42, 0.02)
    y = noisy(integrals(degrees, center, (wider, *SAMPLE[1:])))
    dust = 0.12 * np.exp(-(((np.arange(BINS) - place) / 3) ** 2) / 2)

    def image(y, **options):
        return wp.ct(y, degrees, method="fbp", center=center, **options).image

    sound = image(y, rings=False)
    assert np.std(image(y + dust) - sound) < 0.4 * np.std(image(y + dust, rings=False) - sound)


@pytest.mark.parametrize(("degrees", "center"), [(HALF_TURN[:94], 47.5), (FULL_TURN, 15.3)])
@pytest.mark.parametrize("softness", [0.5, 2, 3])
def test_a_faint_soft_shell_is_no_stripe(degrees, center, softness):
    shell = truth(((0, 0, 28, 0.002), (0, 0, 22, -0.002)))
    x = ndimage.gaussian_filter(shell, softness) + truth(((1, 2, 44, 0.02),))
    y = noisy(wp.ParallelBeam(x.shape, degrees, BINS, center=center)(x))
    corrected, raw = (
        wp.ct(y, degrees, method="fbp", center=center, rings=rings).image for rings in (True, False)
    )
    assert np.std(corrected - raw) < 0.05 * np.std(shell)


@pytest.mark.parametrize("drift", [0.5, 1.5])
def test_a_sample_that_drifts_has_no_stripes(drift):
    centers = 47.5 + np.linspace(-drift, drift, len(HALF_TURN))[:, None] / 2
    y = noisy(np.concatenate([integrals(HALF_TURN[[k]], c) for k, c in enumerate(centers)]))
    assert not any("Stripes" in note for note in wp.ct(y, HALF_TURN, method="fbp").notes)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [[6], [18, 19, 20]])
def test_a_sample_may_lie_in_a_few_rows(run, rows):
    y = noisy(np.stack([integrals(center=44.3) * (row in rows) for row in range(40)], 1))
    y[..., 75:79] += 0.1  # which the empty rows must not take for a sample
    np.save("rows.npy", y)
    assert run("ct rows.npy -o x.npy --angles 0:180 --method fbp --json")["center"] == approx(
        44.3, abs=0.15
    )
    assert wp.ct(y, HALF_TURN, method="fbp").center == approx(44.3, abs=0.15)


def test_one_row_may_be_wider_than_the_detector():
    wide = ((0, 0, 56, 0.008), *SAMPLE[1:])
    y = noisy(np.stack([integrals(discs=wide if row == 7 else SAMPLE) for row in range(20)], 1))
    among, alone = (wp.ct(each, HALF_TURN, method="fbp").image for each in (y, y[:, 7]))
    assert decibels(among[7], truth(wide)) > decibels(alone, truth(wide)) - 0.3


def test_few_photons_in_a_thick_sample_and_clipped_values_are_no_metal(tmp_path):
    dim = wp.read_scan(saved(tmp_path / "a.h5", counted(2 * integrals(), 200), 200))
    clipped = (115 * noisy(integrals())).clip(None, 255).round()
    for result in (wp.ct(dim, method="fbp"), wp.ct(clipped, HALF_TURN, method="fbp")):
        assert not any("blocked" in note for note in result.notes)


def test_views_that_are_masked_do_not_mislead_the_center():
    y = noisy(integrals(center=44.3))
    y[:3] = np.nan
    assert wp.ct(y, HALF_TURN, mask="nan", method="fbp").center == approx(44.3, abs=0.15)
    with pytest.raises(wp.InputError, match="mask"):
        wp.ct(np.nan * y, HALF_TURN, mask="nan")


def test_a_slice_with_no_measured_value_is_blank():
    rows = np.stack([noisy(integrals()), np.nan * integrals()], 1)
    result = wp.ct(rows, HALF_TURN, mask="nan", method="tikhonov")
    assert result.image[0].any() and not result.image[1].any() and "blank" in result.notes[-1]


def test_the_sinograms_of_a_batch_may_have_centers_of_their_own():
    centers = [47.5, 43, 52]
    result = wp.ct(np.stack([noisy(integrals(center=c)) for c in centers]), HALF_TURN, method="fbp")
    assert result.center == approx(centers, abs=0.25)
    assert min(decibels(image, truth()) for image in result.image) > 30


def test_flats_from_air_need_air(refused):
    np.save("wide.npy", counted(integrals(discs=((0, 0, 56, 0.02),))))
    refused("ct wide.npy -o x.npy --angles 0:180 --flats air", "air")


@pytest.mark.slow
def test_python_and_the_command_line_calibrate_alike(run):
    counts = zingers(faulty_columns(0.9 * counted(integrals())))
    path = saved("scan.h5", counts)
    printed, result = run("ct scan.h5 -o x.npy --json"), wp.ct(wp.read_scan(path))
    assert np.allclose(np.load("x.npy"), result.image[0], atol=1e-5)
    assert printed["notes"] == list(result.notes) and printed["repaired"] == result.repaired > 400


def test_a_zinger_in_the_flats_makes_no_ring(tmp_path):
    flats = np.full((5, 1, BINS), 8000) + 50 * random((5, 1, BINS))
    sound = wp.read_scan(saved(tmp_path / "a.h5", counted(integrals()), flats))
    flats[1, 0, 40], flats[3] = 60_000, 0  # and the shutter was closed once
    struck = wp.read_scan(saved(tmp_path / "b.h5", counted(integrals()), flats))
    assert np.abs(struck.projections - sound.projections).max() < 0.015


def test_counts_that_wrapped_around_in_signed_integers_are_unwrapped(tmp_path):
    counts = counted(integrals(), 50_000).astype("u2")
    flats = np.array(50_000, "u2").view("i2")
    scan = wp.read_scan(saved(tmp_path / "scan.h5", counts.view("i2"), flats))
    assert np.abs(scan.projections[:, 0] - integrals()).max() < 0.08


def test_a_beam_monitor_is_divided_out(tmp_path):
    beam = np.r_[1, 1 + 0.2 * np.sin(np.arange(len(HALF_TURN)))]
    frames = 8000 * beam[:, None] * np.exp(-np.r_[np.zeros((1, BINS)), integrals()])
    with h5py.File(tmp_path / "scan.nxs", "w") as file:
        file["entry/instrument/detector/data"] = frames[:, None]
        file["entry/instrument/detector/image_key"] = np.r_[1, np.zeros(len(HALF_TURN), int)]
        file["entry/sample/rotation_angle"] = np.r_[0, HALF_TURN]
        file["entry/control/data"] = 300 * beam
    assert np.allclose(
        wp.read_scan(tmp_path / "scan.nxs").projections[:, 0], integrals(), atol=1e-4
    )


@pytest.mark.parametrize("flats", ["air", "8000", "7000"])
def test_counts_without_flats_get_their_level(run, flats):
    np.save("counts.npy", counted(integrals()))
    run(f"ct counts.npy -o x.npy --angles 0:180 --flats {flats} --method fbp")
    expected = wp.ct(noisy(integrals()), HALF_TURN, method="fbp").image
    assert decibels(np.load("x.npy"), truth()) > decibels(expected, truth()) - 0.2


@pytest.mark.parametrize("pin", [(20, -6, 4, 3), (0, 0, 4, 3)], ids=["off the axis", "on it"])
def test_metal_spares_the_rest_and_shows_as_the_densest_part(tmp_path, pin):
    path = saved(tmp_path / "a.h5", counted(integrals(discs=(*SAMPLE, pin))))
    image = wp.ct(wp.read_scan(path), method="ridge-ct")
    inside = truth([pin]) > 2.9
    away = ~ndimage.binary_dilation(inside, iterations=5)
    assert decibels(image.image, truth(), away) > 33
    assert np.median(image.image[0][inside]) > 10 * truth().max()


@pytest.mark.parametrize(
    "data",
    [
        np.exp(-integrals()),
        counted(integrals()),
        counted(integrals() / 30, 1e6) / 1e6,
        counted(integrals(), 8000 * np.exp(-(ACROSS**2) / 4)),
        counted(integrals(discs=((4, 3, 66, 0.01), *SAMPLE[1:]))),
    ],
    ids=["transmission", "counts", "faint sample", "uneven beam", "wide sample"],
)
def test_data_without_its_logarithm_is_refused(data):
    with pytest.raises(wp.InputError, match="logarithm"):
        wp.ct(data, HALF_TURN, method="fbp")


def test_angles_that_are_all_alike_are_refused():
    with pytest.raises(wp.InputError, match="angle"):
        wp.ct(integrals(), np.zeros(len(HALF_TURN)))


def test_the_centers_error_is_honest():
    misses = []
    for seed, center in enumerate(np.linspace(43, 52, 12)):
        y = integrals(center=center) + 0.05 * random((120, BINS), seed) + 0.3 + 0.04 * ACROSS
        result = wp.ct(y, HALF_TURN, method="fbp")
        assert result.center_error < 0.3
        misses.append((result.center - center) / result.center_error)
    assert np.abs(misses).max() < 3


def test_each_slice_of_a_tilted_axis_has_its_own_center():
    rows = np.stack([noisy(integrals(center=48 + 0.5 * row)) for row in range(-3, 4)], 1)
    result = wp.ct(rows, HALF_TURN, method="fbp")
    assert result.center == approx(48, abs=0.1) and result.tilt == approx(26.6, abs=1.5)
    upright = decibels(wp.ct(rows[:, 3], HALF_TURN, method="fbp").image, truth())
    assert min(decibels(image, truth()) for image in result.image) > upright - 1
    assert wp.ct(rows, HALF_TURN, method="fbp", center=48).tilt == approx(result.tilt, abs=0.5)
    with pytest.warns(wp.FitWarning, match="--tilt"):
        wp.ct(rows, HALF_TURN, method="fbp", tilt=-50)
    assert wp.ct(rows[:, [3, 3, 3]], HALF_TURN, method="fbp").tilt == 0


def test_a_single_row_at_any_height_has_no_tilt():
    for height in np.arange(-40, -30):
        scan = wp.Scan(noisy(integrals())[:, None], HALF_TURN, heights=np.array([height + 0.1]))
        assert wp.ct(scan, method="fbp", **NOTHING).tilt == 0


@pytest.mark.parametrize("sign", [1, -1])
def test_a_fan_may_turn_either_way(sign):
    y, distances = noisy(integrals(FULL_TURN, source=150)), {"source_to_axis": 150}
    result = wp.ct(y, sign * FULL_TURN, source_to_detector=150, method="fbp", **distances)
    assert decibels(result.image, truth()) > 27
    assert any("mirrored" in note for note in result.notes) == (sign < 0)


def test_a_round_sample_leaves_a_fans_angles_as_they_were_given():
    y = noisy(integrals(FULL_TURN, discs=((0, 0, 30, 0.03),), source=150))
    result = wp.ct(y, -FULL_TURN, source_to_axis=150, source_to_detector=150, method="fbp")
    assert np.array_equal(result.operator.degrees, -FULL_TURN)


@pytest.mark.parametrize(("method", "least"), [("convex", 35), ("fbp", 23)])
def test_an_offset_axis_turn_may_have_a_gap(method, least):
    degrees = np.arange(0, 340, 2.0)
    result = wp.ct(noisy(integrals(degrees))[:, 36:], degrees, size=BINS, method=method)
    assert result.center == approx(11.5, abs=0.15) and decibels(result.image, truth()) > least


def test_a_size_only_crops_an_offset_axis_turn():
    degrees, large = (
        np.arange(0, 290, 2.5),
        [(2 * x, 2 * y, 2 * r, mu / 2) for x, y, r, mu in SAMPLE],
    )
    result = wp.ct(noisy(integrals(degrees, 15, large)), degrees, size=128, method="ridge-ct")
    assert result.misfit < 1.1


@pytest.mark.parametrize("method", ["fbp", "ridge-ct"])
def test_a_size_only_crops(method):
    y, options = noisy(integrals()), {"bin_width": 0.02, "method": method}
    whole, middle = (wp.ct(y, HALF_TURN, size=size, **options).image for size in (None, 40))
    assert decibels(middle, whole[28:-28, 28:-28]) > 35
    assert decibels(0.02 * whole, truth()) > 27


def test_a_horizontal_axis_takes_the_frames_as_they_are(run):
    frames = np.stack([noisy(integrals()), noisy(integrals(discs=SAMPLE[:2]))], 1).astype("f4")
    tifffile.imwrite("upright.tif", frames, photometric="minisblack")
    tifffile.imwrite("lying.tif", frames.transpose(0, 2, 1), photometric="minisblack")
    run("ct upright.tif -o a.npy --angles 0:180 --method fbp")
    run("ct lying.tif -o b.npy --angles 0:180 --method fbp --axis horizontal")
    assert np.array_equal(np.load("a.npy"), np.load("b.npy"))


@pytest.mark.parametrize("row", [63, 80, 125])
def test_the_center_of_a_real_scan_under_sloping_air(row):
    folder = real_file("scans/savu")
    fields = {"flats": folder / "flat_00001.tiff", "darks": folder / "dark_00001.tiff"}
    scan = wp.read_scan(folder / "tiffs", slices=slice(row, row + 1), **fields)
    assert wp.ct(scan, np.linspace(-88.2, 91.8, 91), method="fbp").center == approx(85.8, abs=0.3)


def test_the_center_of_a_faint_sample_is_found_from_many_views():
    faint = [(a, b, r / 2, mu / 15) for a, b, r, mu in SAMPLE]
    y = integrals(center=52.3, discs=faint) + 0.02 * (ACROSS**2 + 0.2 * random(BINS, 3))
    result = wp.ct(noisy(y), HALF_TURN, method="fbp")
    assert abs(result.center - 52.3) < min(1, 3 * result.center_error)


@pytest.mark.parametrize("hole", [0, 40], ids=["rod", "tube"])
@pytest.mark.parametrize("center", [15.3, 30.6])
def test_the_center_of_a_round_sample_on_an_offset_axis(hole, center):
    y = noisy(integrals(FULL_TURN, center, ((1, 2, 44, 0.03), (1, 2, hole, -0.03))))
    result = wp.ct(y, FULL_TURN, method="fbp")
    assert abs(result.center - center) < min(1, 3 * result.center_error)


def test_the_faulty_columns_of_a_real_neutron_scan_are_found():
    scan = wp.read_scan(real_file("scans/neutron.tif"), flats="air")
    noise = wp.ct(scan, np.linspace(0, 360, 459), method="fbp", size=16).model.noise
    columns, counts = np.unique(noise.fill.holes % 503, return_counts=True)
    assert {314, 346} <= set(columns[counts == 459]) and noise.repaired < 5 * 459


@pytest.mark.slow
@pytest.mark.parametrize("views", [24, 90])
def test_a_sample_of_flat_pieces_is_as_good_as_under_tuned_total_variation(views):
    x, A = (truth(size=80) > 0.04) + 1.0 * (truth(size=80) > 0.02), beam(80, views)
    y = A(x) + 0.3 * random(A.data_shape)
    result, rule = wp.reconstruct(y, A), wp.reconstruct(y, A, method="tv").weight
    tuned = (
        wp.Variational(A, wp.TotalVariation(), rule * f, nonnegative=True) for f in (0.5, 1, 2)
    )
    assert decibels(result.image, x) > max(decibels(method(y), x) for method in tuned) - 1
    assert "Total variation" in result.notes[-1] and result.certificate.gain < np.inf
    again = wp.reconstruct(y, A, weight=result.weight, scale=result.scale)
    assert np.allclose(again.image, result.image, atol=1e-4)


def test_a_sample_with_texture_keeps_the_learned_prior():
    x, A = truth(size=80) * (1 + ndimage.gaussian_filter(random((80, 80)), 1.5)), beam(80, 60)
    assert not wp.reconstruct(A(x) + 0.005 * random(A.data_shape), A).notes


def beam(size, views):
    return wp.ParallelBeam((size, size), np.arange(views) * 180 / views, size + 16)


@pytest.mark.parametrize("fan", [(), (150, 260)], ids=["parallel", "fan"])
def test_a_beam_gives_some_of_its_views(fan):
    kind, views = wp.FanBeam if fan else wp.ParallelBeam, np.array([90, 3, 41])
    A = kind((96, 96), HALF_TURN, 140, *fan, center=66.2, axis=(47, 51), bin_width=1.3)
    assert np.allclose(A.changed(degrees=A.degrees[views])(truth()), A(truth())[views], atol=1e-5)


def test_one_blank_frame_does_not_stop_a_volume(run):
    counts = counted(np.stack([integrals()] * 12, 1))
    counts[[0, -1]] = 0
    saved("scan.h5", counts)
    assert run("ct scan.h5 -o x.npy --method fbp --json")["center"] == 47.5
