"""Cone beams and scanned volumes, beside RTK and beside slice by slice."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tifffile
import torch
from matplotlib.figure import Figure
from problems import cost, noisy, psnr
from published import at_least, at_most
from scipy import ndimage

import wellposed as wp
from wellposed.methods import slabs

WALNUT = {"source_to_axis": 210.66, "source_to_detector": 553.74, "bin_width": 0.4}
SOURCE = 4  # widths of the volume from the axis. The detector is twice as far.
BALLS = [(0, 0, 0, 0.8, 1), (0.35, -0.2, 0.3, 0.25, 1), (-0.3, 0.25, -0.2, 0.2, -0.7)]


def timed(function, repeats=1):
    """Its last result, and its least time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return result, min(times)


def beam(size, views, rows=None, **options):
    degrees, rows = np.arange(views) * 360 / views, rows or size
    distances = SOURCE * size, 2 * SOURCE * size
    return wp.ConeBeam(
        (rows, size, size), degrees, (rows, size), *distances, bin_width=2, **options
    )


def balls(shape):
    """With a soft edge of one voxel. They are stretched to a volume that is taller than wide."""
    z, y, x = (np.linspace(-1, 1, n, dtype="f4") for n in shape)
    total = np.zeros(shape, "f4")
    for a, b, c, radius, density in BALLS:
        distance = np.sqrt((x - a) ** 2 + (y[:, None] + b) ** 2 + (z[:, None, None] - c) ** 2)
        total += density * ((radius - distance) * shape[2] / 2 + 0.5).clip(0, 1)
    return total


class Rtk:
    """A's geometry in RTK, whose axis is y and whose source starts on z."""

    def __init__(self, A):
        import itk
        from itk import RTK

        itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(torch.get_num_threads())
        self.itk, self.filters, self.A, self.kind = itk, RTK, A, itk.Image[itk.F, 3]
        self.geometry = RTK.ThreeDCircularProjectionGeometry.New()
        for angle in A.degrees:
            distances = A.source_to_axis, A.source_to_detector
            self.geometry.AddProjection(*distances, float(angle), 0, 0, 0, A.tilt)

    def _image(self, values, spacing, centers):
        image = self.itk.image_from_array(np.ascontiguousarray(values))
        image.SetSpacing(spacing)
        image.SetOrigin((-np.multiply(spacing, centers)).tolist())
        return image

    def volume(self, x):
        x = x.swapaxes(0, 1)
        return self._image(x, [self.A.pixel_size] * 3, (np.array(x.shape[::-1]) - 1) / 2)

    def views(self, y):
        A = self.A
        return self._image(y, [A.bin_width, A.row_height, 1], [A.center, A.center_row, 0])

    def run(self, kind, target, source):
        step = kind.New(Geometry=self.geometry)
        step.SetInput(0, target)
        step.SetInput(1, source)
        seconds = timed(step.Update)[1]
        return self.itk.array_from_image(step.GetOutput()), seconds

    def forward(self, x):
        kind = self.filters.JosephForwardProjectionImageFilter[self.kind, self.kind]
        return self.run(kind, self.views(np.zeros(self.A.data_shape, "f4")), self.volume(x))

    def back(self, y, filtered=False):
        kind = self.filters.BackProjectionImageFilter[self.kind, self.kind]
        if filtered:
            kind = self.filters.FDKConeBeamReconstructionFilter[self.kind, self.kind, self.itk.F]
        return self.run(kind, self.volume(np.zeros(self.A.image_shape, "f4")), self.views(y))


def against_rtk(data):
    """At 512³, RTK gets a few of the views, as its time is the same for each."""
    A = beam(128, 12, center=66.2, center_row=58.7, tilt=2)
    x = balls(A.image_shape)
    theirs = Rtk(A).forward(x)[0]
    miss = np.linalg.norm(A(x) - theirs) / np.linalg.norm(theirs)
    yield f"with offsets and a tilt: {miss:.2%} off"
    for size, views, few in [(128, 180, 180), (512, 360, 8)]:
        A, peer = beam(size, views), Rtk(beam(size, few))
        x, repeats = balls(A.image_shape), 3 if size < 200 else 1
        y, forward = timed(lambda A=A, x=x: A(x), repeats)
        back = timed(lambda A=A, y=y: A.T(y), repeats)[1]
        fdk = timed(lambda A=A, y=y: wp.FBP(A)(y), repeats)[1]
        pair = (peer.forward(x)[1] + peer.back(y[:few])[1]) * views / few
        their_fdk = peer.back(y[:few], filtered=True)[1] * views / few
        yield (
            f"{size}³ × {views}: forward {forward:.2f} s and adjoint {back:.2f} s, "
            f"{pair / (forward + back):.0f}× RTK; FDK {fdk:.2f} s, {their_fdk / fdk:.0f}× RTK's "
            f"{their_fdk:.1f} s"
        )


def _on_disk(folder, size, views, rows):
    """The command for a noisy scan of counts."""
    A, path = beam(size, views, rows), f"{folder}/scan.npy"
    counts = np.lib.format.open_memmap(path, "w+", "u2", A.data_shape)
    rng = np.random.default_rng(0)
    for view, integrals in zip(counts, A(balls(A.image_shape) * np.float32(2 / size)), strict=True):
        mean = 20_000 * np.exp(-integrals)
        view[:] = mean + np.sqrt(mean) * rng.standard_normal(mean.shape, "f4")
    counts.flush()
    distances = f"--source-to-axis {A.source_to_axis} --source-to-detector {A.source_to_detector}"
    return ["ct", path, *f"--flats 20000 --angles 0:360 --bin-width 2 {distances}".split()]


def large_fdk(data, sizes=((512, 720, 512), (512, 180, 512), (512, 180, 2048))):
    """From file to file, with all of the calibration."""
    for size, views, rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            command = _on_disk(folder, size, views, rows)
            took, memory = cost(*command, "--method", "fbp", "-o", f"{folder}/x.tif")
        yield f"{rows}×{size}² from {views} views: {took:.0f} s, {memory:.2f} GB"


def large_volume(data, size=512, views=120):
    """The memory does not depend on the number of steps, so a loose tolerance serves."""
    with tempfile.TemporaryDirectory() as folder:
        command = _on_disk(folder, size, views, size)
        took, memory = cost(*command, "--tolerance", 1, "-o", f"{folder}/x/")
    yield f"{size}³ from {views} views: {memory:.2f} GB, in {took:.0f} s"


def cement(data):
    """The prior has seen none of it. It comes with its beam and its projections."""
    x = tifffile.imread(data / "volumes/cement_128x128x128.tif").astype("f4")
    inside = np.hypot(*np.indices(x.shape[1:]) - 63.5) < 62
    x *= ndimage.gaussian_filter(inside.astype("f4"), 0.6) / x.max()
    A = wp.ParallelBeam(x.shape[1:], np.arange(45) * 4, 128)
    return x, A, A(x).swapaxes(0, 1)


def seams(data):
    """In thin slabs, beside the same volume in one piece."""
    x, A, clean = cement(data)
    for share in (0.01, 0.03):
        y = noisy(clean, share * clean.mean())
        whole = wp.ct(y, A.degrees).image
        with patch.multiple(slabs, USUAL=1, LARGEST=x.size // 2):
            result = wp.ct(y, A.degrees)
        count = len(result.method.parts[0].slabs)
        change = np.square(result.image - whole).mean((1, 2)).max() / np.square(whole - x).mean()
        yield (
            f"noise of {share:.0%}: {psnr(result.image, x):.2f} dB in {count} slabs, and "
            f"{psnr(whole, x):.2f} in one; no slice differs by over {change**0.5:.0%} of the error"
        )


def parallel_volume(data):
    x, A, clean = cement(data)
    wp.ct(clean[:, :8], A.degrees)  # compiles
    for share in (0.01, 0.03):
        noise = share * clean.mean() * np.random.default_rng(0).standard_normal(clean.shape, "f4")
        for ndim in (3, 2):
            result, took = timed(lambda y=clean + noise, n=ndim: wp.ct(y, A.degrees, ndim=n))
            score = psnr(result.image, x)
            at_least(f"noise of {share:.0%}", *[None, None] * (ndim == 2), score)
            yield f"noise of {share:.0%}, {ndim}-D: {score:.2f} dB in {took:.1f} s"


def walnut(data):
    """Views that neither method got are predicted, but for the rows at their ends."""
    scan = np.load(data / "scans/walnut.npz")
    y, degrees = scan["sinogram"][:240].astype("f4"), np.rad2deg(scan["angles"][:240].astype(float))
    ours, took = timed(lambda: wp.ct(y[::8], degrees[::8], **WALNUT))
    few, many = (wp.ct(y[::k], -degrees[::k], method="fbp", **WALNUT) for k in (8, 2))
    A = wp.ConeBeam(
        y.shape[1:2] * 3,
        -degrees[1::10],
        y.shape[1:],
        pixel_size=ours.operator.pixel_size,
        **WALNUT,
    )
    others = y[1::10] - np.median(y[1::10, :, :12], (1, 2), keepdims=True)
    inside = np.hypot(*np.indices(y.shape[1:]) - 127.5) < 128
    results = {"FDK, 30 views": few, "wellposed, 30 views": ours, "FDK, 120 views": many}
    figure, errors = Figure((9, 6.2), layout="constrained"), []
    for (name, result), axes in zip(results.items(), figure.subplots(2, 3).T, strict=True):
        miss = (A(result.image * inside) - others)[:, 20:-20]
        errors.append(100 * np.linalg.norm(miss) / np.linalg.norm(others[:, 20:-20]))
        yield f"{name}: off by {errors[-1]:.2f}%"
        for each, plane in zip(axes, (result.image[128], result.image[:, :, 128]), strict=True):
            each.imshow(plane, cmap="gray", vmin=0, vmax=np.quantile(ours.image, 0.999))
            each.set_axis_off()
        axes[0].set_title(name)
    at_most("the error of the prediction", *errors, allowed=0.05)
    figure.savefig(path := Path("walnut.png"), dpi=90)
    yield f"{took:.0f} s for {ours.iterations} steps; {ours.notes[0]} Wrote {path}"
