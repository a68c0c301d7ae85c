"""The reports, as a reader sees and handles them in Chromium."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import phantom, photo, random

import wellposed as wp

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
GREEN, AMBER, RED = "rgb(26, 127, 55)", "rgb(191, 135, 0)", "rgb(207, 34, 46)"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def opened(browser, run):
    """Open a report. It must raise no error, and ask for nothing but itself."""
    page, events = browser.new_page(viewport={"width": 1100, "height": 1400}), []
    page.on("pageerror", events.append)
    page.on("console", lambda message: message.type == "error" and events.append(message.text))
    page.on("request", lambda request: request.url.endswith(".html") or events.append(request.url))

    def opened(name):
        assert not re.search(r"https?://", Path(name).read_text("utf-8"))
        page.goto(Path(name).absolute().as_uri())
        if page.locator("#pictures").count():
            page.wait_for_selector("body[data-shown]")
        return page

    yield opened
    page.close()
    assert not events


def pixels(page, layer):
    """The red values of a canvas."""
    script = (
        """c => [c.height, [...c.getContext("2d").getImageData(0, 0, c.width, c.height).data]]"""
    )
    rows, values = page.locator(f"[data-layer={layer}]").first.evaluate(script)
    return np.reshape(values, (rows, -1, 4))[..., 0]


def color(box):
    return box.evaluate("box => getComputedStyle(box).borderLeftColor")


@pytest.mark.slow
def test_pictures_have_their_full_size_and_follow_the_controls(run, opened):
    name, y = "<script>a&b.npy", 1000 * photo(60)[:40] + 30 * random((40, 60))
    np.save(name, y)
    run(f"denoise {name} -o x.npy --report a.html")
    page = opened("a.html")
    assert name in page.inner_text("h1") and color(page.locator("#verdict")) == GREEN
    assert page.locator("h2").count() == 6

    for field, value in (("#black", "200"), ("#white", "600")):
        page.fill(field, value)
        page.press(field, "Enter")
    for layer, values in (("input", y), ("result", np.load("x.npy"))):
        expected = 255 * ((values - 200) / 400).clip(0, 1)
        assert np.abs(pixels(page, layer) - expected).max() < 1.5

    box = page.locator("#comparison").bounding_box()
    x, top = box["x"] + box["width"] * 30.5 / 60, box["y"] + box["height"] * 10.5 / 40
    page.mouse.dblclick(x, top)
    page.mouse.move(x + 1, top)
    place, values = page.inner_text("#readout").split(": ")
    assert place == "row 10, column 30"
    assert float(values.split()[-1]) == pytest.approx(y[10, 30], abs=1)
    transforms = set(page.locator("canvas").evaluate_all("all => all.map(c => c.style.transform)"))
    assert len(transforms) == 1 and "scale(2)" in transforms.pop()

    page.fill("#split", "0")
    only_result = page.locator("#comparison").screenshot()
    page.fill("#split", "100")
    assert page.locator("#comparison").screenshot() != only_result


def test_slices_of_a_volume(run, opened):
    A = wp.ParallelBeam((32, 32), np.arange(0, 180, 6), 32)
    y = np.stack([k * A(phantom(32)) for k in (1, 2, 3)], 1) + 0.05 * random((30, 3, 32))
    np.save("y.npy", y)
    run("ct y.npy --angles 0:180 --method tikhonov -o x.npy --report a.html")
    page = opened("a.html")
    for index in (2, 0):
        page.fill("#slice", str(index))
        page.wait_for_selector(f"body[data-shown='{index}']")
        assert page.inner_text("[data-figure-of=name]") == f"slice {index}"
        black, white = (float(page.input_value(field)) for field in ("#black", "#white"))
        expected = 255 * ((np.load("x.npy")[index] - black) / (white - black)).clip(0, 1)
        assert np.abs(pixels(page, "result") - expected).max() < 1.5
    assert pixels(page, "residual").shape == (30, 32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        ("--psf motion:9 --boundary periodic --no-repair --method convex", 1, RED),
        ("--psf gaussian:1 --weight 100", 0, AMBER),
    ],
)
def test_color_follows_the_verdict(run, opened, options, status, expected):
    np.save("y.npy", photo(48) + 0.002 * random((48, 48)))
    run(f"deblur y.npy --method tikhonov {options} -o x.npy --report a.html", status=status)
    colors = [color(box) for box in opened("a.html").locator(".box").all()]
    assert colors[0] == expected and GREEN not in colors


def test_an_audit(opened):
    name = "<img src=x onerror=alert(1)>$\\bad{$"
    wp.audit(lambda y: y, wp.Identity((32, 32)), photo(32), noise=0.1, name=name).save("a.html")
    page = opened("a.html")
    assert name in page.inner_text("body") and color(page.locator(".box")) == AMBER
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 100)") == [True] * 10
