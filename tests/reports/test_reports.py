from pathlib import Path

import numpy as np
import pytest
from support import photo, random

import wellposed as wp

BLUR = "--psf gaussian:1.3:11 --noise 0.01 --effort 0.2 --trials 2"


@pytest.fixture(autouse=True)
def files(run):
    A = wp.Blur(wp.gaussian_psf(1.3, 11), (32, 32), "periodic")
    Path("clean").mkdir()
    Path("measured").mkdir()
    for size in (32, 40):
        np.save(f"clean/{size}.npy", photo(size)[:32, :32])
        np.save(f"measured/{size}.npy", A(photo(size)[:32, :32]) + 0.01 * random((32, 32)))
    Path("mine.py").write_text(
        "import numpy, torch\n"
        "double = lambda y: 2 * y.astype('f4')\n"
        "broken = lambda y: y * numpy.nan\n"
        "cropped = lambda y: y[..., 1:]\n"
        "net = torch.nn.Sequential(torch.nn.BatchNorm2d(1))\n"
    )


@pytest.mark.slow
def test_methods_of_every_kind_side_by_side(run):
    audits = run(f"audit tikhonov,convex ridge-ct mine:double mine:net clean {BLUR} --json")[
        "audits"
    ]
    assert [audit["gain"]["proven"] is not None for audit in audits] == [True] * 3 + [False] * 2
    assert [audit["gain"]["worst"] for audit in audits[3:]] == pytest.approx([2, 1], rel=1e-3)
    assert [audit["gradients"] for audit in audits[3:]] == [False, True]


def test_fail_above_sets_the_exit_status(run):
    assert "PSNR" in run(f"audit mine:double clean {BLUR} --fail-above 2.1")
    assert "failed: mine:double" in run(
        f"audit mine:double clean {BLUR} --fail-above 1.9", status=1
    )


def test_measured_data(run):
    assert run(f"audit tikhonov clean --measured measured {BLUR} --json")["audits"][0]["psnr"] > 20
    alone = run("audit mine:double --measured measured --noise 0.01 --report a.html --json")[
        "audits"
    ][0]
    assert alone["psnr"] is None and alone["gain"]["worst"] == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("mine:broken clean", "NaN"),
        ("mine:cropped clean", "shape"),
        ("mine:absent clean", "absent"),
        ("tv empty", "no images"),
    ],
)
def test_bad_input_gets_no_report(refused, arguments, cause):
    Path("empty").mkdir()
    refused(f"audit {arguments} {BLUR} --report a.html", cause)


def test_noise_map_and_prior_part():
    A, y = wp.Blur(wp.gaussian_psf(1), (48, 48), "periodic"), photo(48) + 0.02 * random((48, 48))
    result = wp.reconstruct(y, A, method="tikhonov", noise=0.02, weight=0.05)
    impulse_response = result.method(np.eye(48 * 48, 1).reshape(48, 48))
    spread = np.sqrt(np.mean(wp.trust(result, y).noise_map ** 2))
    assert spread == pytest.approx(0.02 * np.linalg.norm(impulse_response), rel=0.05)

    # Rows that were never measured come from the prior, and the others from the data.
    stripes, mask = (
        np.tile(np.arange(48) // 3 % 2, (48, 1)) + 0.01 * random((48, 48)),
        np.ones((48, 48)),
    )
    mask[22:26] = 0
    from_prior = np.abs(
        wp.trust(wp.denoise(stripes, mask=mask, noise=0.01), stripes, draws=1).from_prior[0]
    )
    assert from_prior[22:26].mean() > 10 * from_prior[:16].mean()
