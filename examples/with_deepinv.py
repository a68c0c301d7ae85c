"""deepinv's physics in our solver, our prior in its solver, and its model in our audit."""

import deepinv
import torch
from skimage import data

import wellposed as wp

x = torch.tensor(data.camera()[100:148, 200:248] / 255).float()[None, None]
psf = torch.tensor(wp.gaussian_psf(1.2, 7)).float()[None, None]
noise = deepinv.physics.GaussianNoise(0.02)
physics = deepinv.physics.Blur(psf, padding="circular", noise_model=noise)
y = physics(x)

A = wp.interop.from_deepinv(physics, x.shape[-2:])
result = wp.reconstruct(y, A, noise=0.02, max_gain=float("inf"))

prior = wp.interop.deepinv_prior(result)
solver = deepinv.optim.FISTA(deepinv.optim.L2(), prior, lambda_reg=A.norm**2, max_iter=25)
theirs = solver(y, physics)
assert (theirs - result.image).norm() < 0.25 * (y - result.image).norm()

model = deepinv.models.ArtifactRemoval(deepinv.models.MedianFilter(3))
audit = wp.audit(wp.interop.deepinv_method(model, physics), A, x, noise=0.02, effort=0.2)
print(audit.verdict)
assert audit.gain.worst > audit.gain.random > 0
