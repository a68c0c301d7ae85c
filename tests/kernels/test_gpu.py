"""The Triton kernels against the CPU's: on a GPU if there is one, and else in the interpreter."""

import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from support import DEGREES, OPERATORS, blobs, cone_beam, error, measured, random
from torch.utils._python_dispatch import TorchDispatchMode

import wellposed as wp
from wellposed import kernels
from wellposed.choices.methods import METHODS
from wellposed.operators.pixel_driven import PixelDriven
from wellposed.solvers import solution

pytest.importorskip("triton")
# A broken kernel must not hide behind the fallback, which would compare the CPU with itself.
pytestmark = pytest.mark.filterwarnings("error:slower kernels are used")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")

BEAMS = {
    "parallel": OPERATORS["parallel"],
    "fan": OPERATORS["fan"],
    "fine bins": lambda: wp.ParallelBeam((7, 5), DEGREES[::3], 30, bin_width=0.3, center=-2),
    "cone": cone_beam,
    "fine rows": lambda: wp.ConeBeam((3, 4, 5), DEGREES[::4], (12, 7), 9, 14, row_height=0.5),
    "wide fan": lambda: wp.FanBeam((9, 12), DEGREES[5:], 25, 10, 14, bin_width=1.5, axis=(4, 5)),
}


@contextmanager
def triton():
    with pytest.MonkeyPatch.context() as patch:
        if DEVICE == "cpu":
            patch.setattr(kernels, "_suits_triton", lambda like: True)
        yield


def tensor(*shape, dtype=torch.float32):
    return torch.from_numpy(random(shape)).to(dtype)


@pytest.mark.slow
@pytest.mark.parametrize("make", BEAMS.values(), ids=BEAMS)
@pytest.mark.parametrize(("batch", "dtype"), [(3, torch.float32), (1, torch.float64)])
def test_projection(make, batch, dtype):
    A = make()
    x, y = (tensor(batch, *shape, dtype=dtype) for shape in (A.image_shape, A.data_shape))
    with triton():
        B = make()
        Ax, ATy = B(x.to(DEVICE)).cpu(), B.T(y.to(DEVICE)).cpu()
        assert type(B._projector(x.to(DEVICE))).__name__.startswith("Gpu")
    assert max(error(Ax, A(x)), error(ATy, A.T(y))) < 1e-5
    assert abs((Ax * y).sum() - (x * ATy).sum()) < 50 * torch.finfo(dtype).eps * Ax.norm()


def test_backprojection_for_fbp():
    B = PixelDriven(OPERATORS["fan"]())
    x, y = tensor(2, *B.image_shape), tensor(2, *B.data_shape)
    with triton():
        Bx, BTy = B(x.to(DEVICE)).cpu(), B.T(y.to(DEVICE)).cpu()
    assert max(error(Bx, B(x)), error(BTy, B.T(y))) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "shape"),
    [((32, 5, 2, True), (9, 13)), ((12, 3, 1, False), (9, 13)), ((8, 3, 2, True), (4, 5, 7))],
)
@pytest.mark.parametrize("shaded", [False, True])
@torch.no_grad()
def test_ridge(sizes, shape, shaded):
    ridge, (x, v) = wp.Ridge(*sizes, rank=len(shape)), tensor(2, 1, 2, *shape)
    ridge = ridge.shaded(tensor(1, 1, *shape).exp()) if shaded else ridge
    with triton():
        gradient, product = ridge.gradient(x.to(DEVICE)), ridge.hessian(x.to(DEVICE))(v.to(DEVICE))
    assert error(gradient.cpu(), ridge.gradient(x)) < 1e-5
    assert error(product.cpu(), ridge.hessian(x)(v)) < 1e-5


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from wellposed.kernels.gpu import backproject, cone, project, ridge

sizes = dict(REACH=1, ROW_REACH=2, BLOCK=32, ITEMS=32)
sizes |= dict(TRANSPOSE=True, DEPTH=3, SIZE=3, TAPS=32, COUNT=32, HESSIAN=True, SHADED=True)
types = dict(verticals="*i8", starts="*i64", steps="*i64", batch="i32", rays="i32")
types |= dict(slices="i32", rows="i32", columns="i32", sharing="i32", views="i32", bins="i32")
kernels = project.project, project.smear, backproject.interpolate, ridge.respond, ridge.overlap
types |= dict(lines="*i64", layers="i32", height="i32", width="i32")
for kernel in (*kernels, cone.project, cone.smear):
    types["pixel_map"] = "*fp64" if kernel is backproject.interpolate else "*fp32"
    signature = {n: "constexpr" if n in sizes else types.get(n, "*fp32") for n in kernel.arg_names}
    constants = {n: sizes[n] for n in kernel.arg_names if n in sizes}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    code = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm
    assert "tf32" not in code["ptx"]
    print(len(code["cubin"]))
"""


@pytest.mark.slow
def test_kernels_compile_for_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", COMPILE], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.split()) == 7


@pytest.mark.parametrize("regularizer", [wp.Ridge(8, 3).requires_grad_(False), wp.TotalVariation()])
def test_a_device_is_asked_only_now_and_then(regularizer, monkeypatch):
    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            asked.append(function is torch.ops.aten._local_scalar_dense.default)
            return function(*arguments, **(keywords or {}))

    def solve(iterations, tolerance=1e-5):
        settings = {"iterations": iterations, "tolerance": tolerance, "nonnegative": True}
        return wp.Variational(A, regularizer, 0.01, **settings).solve(y)

    A = wp.Blur(wp.gaussian_psf(1.5), (40, 40), "open")
    y = torch.from_numpy(np.stack([measured(A), A(blobs((40, 40)))])).float()[:, None]
    expected = solve(200, 1e-2)
    monkeypatch.setattr(solution, "_is_free_to_ask", lambda x: False)
    assert torch.equal(solve(200, 1e-2).x, expected.x)
    counts = []
    for iterations in (8, 40):
        asked = []
        with Count():
            assert solve(iterations).iterations.max() == iterations
        counts.append(sum(asked))
    assert counts[1] - counts[0] == 8


def test_running_out_of_memory_shrinks_the_batch(monkeypatch):
    y, solve = (
        np.stack([measured(wp.Identity((12, 12)), seed=k) for k in range(5)]),
        wp.Variational.solve,
    )
    method = wp.denoise(y[0]).method
    expected = method(y)

    def cramped(self, y, *arguments, **options):
        if len(y) > 2:
            raise torch.OutOfMemoryError
        return solve(self, y, *arguments, **options)

    monkeypatch.setattr(wp.Variational, "solve", cramped)
    assert np.allclose(method(y), expected, atol=1e-5)


@needs_gpu
@pytest.mark.parametrize("method", METHODS)
def test_methods_agree_with_the_cpu(A, method):
    if method == "fbp" and not hasattr(A, "degrees"):
        pytest.skip("fbp is for CT")
    y = torch.from_numpy(measured(A))
    ours, theirs = (wp.reconstruct(data, A, method=method) for data in (y.cuda(), y))
    assert ours.image.is_cuda and error(ours.image.cpu(), theirs.image) < 0.02
    audit = wp.audit(ours.method, data=y.cuda()[None], noise=0.03 * A.norm, effort=0.1)
    assert audit.gain.worst > 0 and not audit.certificate_violated
