"""Beside other processes and threads, and within the machine's means."""

import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support import in_a_new_process, measured, phantom, photo, random

import wellposed as wp
from wellposed import memory
from wellposed.kernels.cpu import jit
from wellposed.locks import owning

DEGREES = np.arange(0, 180, 10.0)


def projected(size=32):
    return wp.ParallelBeam((size, size), DEGREES, 40)(phantom(size).astype("f4"))


def with_a_large_sum(_=None):
    """PyTorch shares a sum of this size among its threads."""
    return projected() + float(torch.ones(2**20).sum())


def beside_threads_and_forks():
    torch.set_num_threads(2)
    expected = with_a_large_sum()
    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(with_a_large_sum, range(60)))
    with multiprocessing.get_context("fork").Pool(1) as workers:
        found.append(workers.apply_async(with_a_large_sum).get(60))
    return np.abs(np.array(found) - expected).max()


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_threads_and_forks_work_after_a_first_call(layer):
    settings = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    assert in_a_new_process(beside_threads_and_forks, **settings) < 0.2


def halved_without_a_cache():
    from wellposed.kernels.cpu import pyramid

    return float(pyramid.halve(torch.ones(1, 4, 4)).sum()), wp.__file__


@pytest.mark.slow
def test_kernels_compile_where_nothing_can_be_written(tmp_path):
    package, nowhere = tmp_path / "wellposed", tmp_path / "file"
    skipped = shutil.ignore_patterns("__pycache__", "weights")
    shutil.copytree(Path(wp.__file__).parent, package, ignore=skipped)
    for blocked in (nowhere, package / "kernels/cpu/__pycache__"):
        blocked.touch()  # permissions would not stop root
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), nowhere)
    total, source = in_a_new_process(halved_without_a_cache, PYTHONPATH=tmp_path, **homes)
    assert total == 4 and Path(source).parent == package


def build_of_kernels():
    from wellposed.kernels.cpu import pyramid, simd

    return pyramid._halve.py_func.__qualname__, simd.LANES


@pytest.mark.slow
def test_unlike_processors_have_their_own_files_in_a_cache():
    own, lanes = build_of_kernels()
    features = "" if "+avx512f" in jit.TARGET[2] else "+avx512f"
    other = in_a_new_process(
        build_of_kernels, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features
    )
    assert other[0] != own and {lanes, other[1]} == {16, 32}


def test_a_result_with_its_operator_and_method_can_be_pickled(A):
    y = measured(A)
    result = wp.reconstruct(y, A, method="tikhonov", noise=0.03 * A.norm)
    assert np.allclose(pickle.loads(pickle.dumps(result)).method(y), result.image, atol=1e-5)


@pytest.mark.parametrize("task", ["colors", "a wide hole", "a blur", "a scan"])
def test_what_the_one_call_functions_choose_can_be_pickled(task):
    y = photo(32) + 0.03 * random((3, 32, 32))
    if task == "colors":
        y[0, 5, 5] = y[1, 20, 9] = 9
        result = wp.denoise(y, channel_axis=0, method="sharp")
    elif task == "a wide hole":
        y, y[8:20, 8:20] = y[0], np.nan
        result = wp.denoise(y, mask="nan")
    elif task == "a blur":
        y = wp.Blur(wp.gaussian_psf(1, 5), (32, 32), "open")(y[0])
        result = wp.deblur(y, wp.gaussian_psf(1, 5), max_gain=2)
    else:
        y = projected() + 0.1 * random((18, 40))
        y[4, 9] = 300
        result = wp.ct(y, DEGREES, method="fbp")
    assert np.allclose(pickle.loads(pickle.dumps(result)).method(y), result.image, atol=1e-5)


@pytest.mark.parametrize("output", ["out.tif", "out/"])
def test_an_output_has_one_owner(run, refused, output):
    np.save("in.npy", photo(24) + 0.03 * random((2, 24, 24)))
    with owning(Path(output), output.endswith("/")):
        refused(f"denoise in.npy -o {output} --method tikhonov", "another run")
    run(f"denoise in.npy -o {output} --method tikhonov")
    assert not list(Path().rglob("*.lock"))


def test_a_checkpoint_has_one_owner(tmp_path):
    options = {"noise": 0.1, "steps": 1, "preset": "quick", "checkpoint": tmp_path / "a"}
    with owning(tmp_path / "a"), pytest.raises(wp.InputError, match="another run"):
        wp.train("ridge", wp.Identity((16, 16)), [photo(24)] * 3, **options)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_job_that_its_cgroup_cannot_hold_is_refused(refused, monkeypatch, tmp_path, line, file):
    (limit := tmp_path / file).parent.mkdir(parents=True)
    limit.write_text("3000000000\n")
    (tmp_path / "own").write_text(f"3:cpu:/\n{line}\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    np.save("in.npy", projected())
    refused("ct in.npy --angles 0:180 --size 4000 -o out.tif", "needs about 3.8 GB")


def test_a_volume_that_no_machine_holds_is_refused():
    with pytest.raises(wp.InputError, match=r"memory.*fewer slices"):
        wp.ct(np.stack([projected()] * 9000, 1), DEGREES, size=16_000, method="fbp")


def test_a_sinogram_past_the_limit_is_refused_unread(run, monkeypatch):
    np.lib.format.open_memmap("in.npy", "w+", "u1", (9000, 9000))
    monkeypatch.setattr("wellposed.io.files.Lazy.__getitem__", None)
    assert "8192² rays" in run("ct in.npy --angles 0:180 -o out.tif", status=2)
