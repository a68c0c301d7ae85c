"""SciPy's LinearOperator, both ways."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from skimage import data

import wellposed as wp

image = data.camera()[100:164, 200:264] / 255

# Our operator in SciPy's solver gives Tikhonov's image.
A = wp.Blur(wp.gaussian_psf(1.2), image.shape, "periodic")
x = lsqr(wp.interop.to_scipy(A), A(image).ravel(), damp=0.1, atol=1e-9, btol=1e-9)[0]
assert np.allclose(x.reshape(image.shape), wp.Tikhonov(A, weight=0.1**2)(A(image)), atol=1e-5)

# A sparse matrix in ours: it averages 2×2 pixels, so this doubles the resolution.
pairs = sparse.kron(sparse.eye(32), [[0.5, 0.5]])
B = wp.interop.from_scipy(sparse.kron(pairs, pairs).tocsr(), image.shape, data_shape=(32, 32))
small = B(image)
ours, repeated = wp.reconstruct(small, B, noise=0.003).image, np.kron(small, np.ones((2, 2)))
print(f"error {np.std(ours - image):.3f}, against {np.std(repeated - image):.3f}")
assert np.std(ours - image) < 0.9 * np.std(repeated - image)
