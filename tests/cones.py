"""Balls and their exact cone-beam projections, from the published geometry alone."""

import numpy as np
from skimage import transform

# Each is (x, y, z, radius, density), in the half-width of the volume.
BALLS = [(0, 0, 0, 0.8, 1), (0.35, -0.2, 0.3, 0.25, 1), (-0.3, 0.25, -0.2, 0.2, -0.7)]


def voxels(shape, balls=BALLS, fine=3):
    z, y, x = ((np.arange(fine * n) - (fine * n - 1) / 2) / (fine * shape[2] / 2) for n in shape)
    z, y = z[:, None, None], -y[:, None]
    total = sum(d * ((x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 < r**2) for a, b, c, r, d in balls)
    return transform.downscale_local_mean(total.astype("f4"), fine)


def projections(
    size, degrees, shape, distances, pitch=(1, 1), center=None, row=None, tilt=0, balls=BALLS
):
    """For a volume that is `size` wide. `pitch` is from row to row, and from bin to bin."""
    row = (shape[0] - 1) / 2 if row is None else row
    center = (shape[1] - 1) / 2 if center is None else center
    up, across = (
        (np.arange(shape[0])[:, None] - row) * pitch[0],
        (np.arange(shape[1]) - center) * pitch[1],
    )
    sin, cos = np.sin(np.deg2rad(tilt)), np.cos(np.deg2rad(tilt))
    u, v = across * cos - up * sin, across * sin + up * cos
    views = []
    for theta in np.deg2rad(degrees):
        along = np.array([np.cos(theta), np.sin(theta), 0])
        ahead = np.array([-np.sin(theta), np.cos(theta), 0])
        rays = distances[1] * ahead + u[..., None] * along + v[..., None] * [0, 0, 1]
        rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
        total = 0
        for *place, radius, density in balls:
            to_ball = np.multiply(place, size / 2) + distances[0] * ahead
            squares = (radius * size / 2) ** 2 - to_ball @ to_ball + (rays @ to_ball) ** 2
            total += 2 * density * np.sqrt(squares.clip(0))
        views.append(total)
    return np.array(views, "f4")
