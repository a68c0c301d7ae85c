import numpy as np
import pytest
import torch
from support import OPERATORS, blobs, error, matrix, measured, random

import wellposed as wp


def test_steps_are_iterated_tikhonov_and_each_adds_to_the_proof():
    A = OPERATORS["parallel"]()
    K, y = matrix(A, A.image_shape) / A.norm, measured(A)
    step, F = np.linalg.solve(K.T @ K + 0.1 * np.eye(154), K.T), np.zeros_like(K.T)
    for _ in range(3):
        F = F + step @ (np.eye(len(K)) - K @ F)
    once = wp.Tikhonov(A, 0.1, tolerance=1e-9)
    method = wp.Bregman(once, 3)
    assert error(method(y).ravel(), F @ y.ravel() / A.norm) < 1e-6
    assert once.certificate.gain < np.linalg.norm(F, 2) < method.certificate.gain


def test_slack_carries_through_the_steps():
    A = OPERATORS["open"]()
    loose, tight = (
        wp.Bregman(
            wp.Variational(A, wp.TotalVariation(), 0.05, max_gain=2, frame=True, tolerance=t), 3
        )
        for t in (3e-2, 9e-6)
    )
    y = torch.from_numpy(measured(A))[None, None]
    solution = loose.solve(y, with_slack=True)
    assert 0 < (loose.view(solution.x) - tight(y)).norm() <= solution.slack
    assert tight.solve(y, with_slack=True).slack < 0.05 * tight(y).norm()


@pytest.mark.parametrize("method", ["tv", "convex"])
def test_contrast_comes_back(method):
    dots = np.zeros((48, 48))
    dots[4::12, 4::12] = 1
    dots = sum(np.roll(dots, shift, (0, 1)) for shift in np.ndindex(3, 3))
    y = dots + 0.2 * random(dots.shape)
    plain, restored = (wp.denoise(y, method=method, noise=0.2, bregman=b) for b in (False, True))
    assert restored.image[dots > 0].mean() > plain.image[dots > 0].mean() + 0.05
    assert np.sqrt(np.mean((restored.image - y) ** 2)) <= 0.2
    assert restored.certificate.gain == restored.method.parts[0].steps > 1
    assert wp.denoise(y, method=method, bregman=True, max_gain=1.5).certificate.gain <= 1.5


def test_gradient_descent_approaches_the_minimizer_without_its_proof():
    A = OPERATORS["periodic"]()
    method, y = wp.Tikhonov(A, 0.05), measured(A)
    descent = wp.GradientDescent(method, step=1, steps=300)
    assert error(descent(y), method(y)) < 1e-4
    assert descent.certificate is None


@pytest.mark.parametrize("name", ["periodic", "parallel"])
def test_convergence_rate(name):
    A = OPERATORS[name]()
    method = wp.load("ridge-photo", A)
    (rate,) = wp.convergence_rate(
        method, blobs(A.image_shape), noises=(0.03, 0.003, 0.0003), iterations=2000
    )
    assert rate.truth.holds and rate.minimizing.holds
    assert rate.minimizing.defect < 0.02 * rate.minimizing.gradient_norm
    assert rate.minimizing.slope > 0.9
    assert all(distance > 0 for distance in rate.truth.distance)
