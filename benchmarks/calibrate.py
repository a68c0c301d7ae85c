"""Fit the exponents in `wellposed/choices/rules.py`, on the images that training holds out.

    python benchmarks/calibrate.py DATA PRIOR CACHE.jsonl

PRIOR is a file from `wellposed train ridge`: the shipped priors adapt by themselves.
Each simulated problem is solved on a grid of settings. The exponents then minimize the mean
PSNR lost against each problem's best. Measurements are kept in the cache, so a run resumes, and
several runs can share the work with `--part K/N`.
"""

import argparse
import json
import math
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from problems import noisy, protocol, psnr, validation_images
from scipy import interpolate, optimize
from skimage.transform import downscale_local_mean

import wellposed as wp
from wellposed.choices import rules
from wellposed.choices.conditions import Conditions, measure
from wellposed.choices.prior import load_model
from wellposed.instruments import instrument_for
from wellposed.training.synthetic import part, shake

STEP = 0.35  # between the weights tried, in natural logarithms
SCALES = (-0.3, 0.5, 1.3)


def problems(data):
    """Yield (name, A, truth, noise)."""
    photos = iter(validation_images(data / "photos/train400") * 9)
    shape = (180, 180)
    for noise in (0.01, 0.025, 0.05, 0.1, 0.2):
        for _ in range(4):
            yield "denoise", wp.Identity(shape), next(photos), noise
    for index, psf in enumerate([*map(wp.gaussian_psf, (0.7, 1.3, 2.5)), shake(0), shake(1, 11)]):
        for noise in (0.002, 0.01, 0.05):
            for boundary in ("open", "periodic", "reflect")[: 2 + index % 2]:
                yield "blur", wp.Blur(psf, shape, boundary), next(photos), noise
    for noise in (0.01, 0.05):
        mask = np.random.default_rng(0).random(shape) < 0.5
        yield "mask", wp.Weighted(wp.Identity(shape), mask), next(photos), noise
    slices = validation_images(data / "ct/train")
    for x in slices[2:5]:
        yield "ct", protocol(), x, 2
    small = iter([downscale_local_mean(x, 2) for x in slices] * 9)
    for views in (20, 45, 120, 400, 1000):
        A = wp.ParallelBeam((256, 256), np.arange(views) * 180 / views, 364)
        for seed, noise in enumerate((0.1, 0.5, 2.5)):
            yield "ct", A, next(small), noise
            yield "ct", A, part(views + seed, 256), noise


def sweep(score, center=0, reach=2):
    """Scores at multiples of STEP, out to `reach` past the best on each side."""
    scores = {center: score(center * STEP)}
    while missing := [
        k
        for k in max(scores, key=scores.get) + np.array([1, -1, 2, -2][: 2 * reach])
        if k not in scores and abs(k) < 20
    ]:
        scores[int(missing[0])] = score(missing[0] * STEP)
    return sorted(scores.items())


def measure_problem(plain, name, A, truth, noise):
    y = torch.from_numpy(noisy(A(truth), noise))[None, None]
    y = A.weigh(y) if name == "mask" else y
    c = measure(A, y, instrument_for(A).noise_level(A, y))
    prior = load_model(plain)
    record = {"name": name, "conditions": asdict(c), "prior": asdict(prior.conditions)}

    def solve(regularizer, weight, y=y, **settings):
        settings = {"nonnegative": name == "ct" and not regularizer.quadratic} | settings
        method = wp.Variational(
            A, regularizer, weight, frame=True, anchor=0.45 * (name == "mask"), **settings
        )
        return method.view(method.solve(y).x)[0, 0], method.view(torch.from_numpy(truth))

    def score(*arguments, **settings):
        return float(psnr(*(x.numpy() for x in solve(*arguments, **settings))))

    def ridge(t, s, **settings):
        scale = rules.RIDGE_SCALE.baseline(c) * math.exp(s)
        weight = rules.RIDGE_THRESHOLD.baseline(c) * math.exp(t) / scale
        return score(prior.regularizer, weight, scale=scale, **settings)

    record["RIDGE"], center = [], -1
    for s in SCALES:
        record["RIDGE"].append(
            sweep(lambda t, s=s: ridge(t, s, tolerance=1e-3, iterations=120), center)
        )
        center = max(record["RIDGE"][-1], key=lambda pair: pair[1])[0]
    for key, regularizer, spread in [
        ("TV_WEIGHT", wp.TotalVariation(), 1),
        ("DIFFERENCES_WEIGHT", wp.SquaredDifferences(), 2),
        ("IDENTITY_WEIGHT", wp.SquaredNorm(), 2),
    ]:
        if key != "IDENTITY_WEIGHT" or name == "ct" or getattr(A, "boundary", "open") != "open":
            baseline = getattr(rules, key).baseline(c)
            curve = sweep(
                lambda t, r=regularizer, b=baseline, k=spread: score(
                    r, b * math.exp(k * t), tolerance=1e-3, iterations=200
                ),
                -1,
            )
            record[key] = [(k * spread, value) for k, value in curve]
    return record


def needed_gain(name, A, truth, noise):
    """The lowest cap that costs under 0.1 dB, and under 2% of a small disc's contrast."""
    rows, columns = np.indices(truth.shape) - np.reshape(truth.shape, (2, 1, 1)) * 0.45
    disc = (np.hypot(rows, columns) < (4 if name == "ct" else 2)).astype("f4")
    y = noisy(A(truth), noise)
    result = wp.reconstruct(y, A, max_gain=math.inf)
    method = result.method.parts[0]
    settings = {"scale": method.scale, "nonnegative": method.nonnegative, "frame": True}
    settings["anchor"] = float(truth.mean()) * (name != "ct")

    def outcome(gain):
        capped = wp.Variational(A, method.regularizer, method.weight, max_gain=gain, **settings)
        plain, marked = capped(np.stack([y, y + A(0.3 * disc)]))
        return psnr(plain, capped.view(truth)), ((marked - plain) * capped.view(disc)).sum()

    c = measure(A, torch.from_numpy(y)[None, None], result.noise)
    (best, contrast), gain, before = outcome(math.inf), 2 * rules.GAIN.baseline(c), None
    while True:
        score, kept = outcome(gain)
        cost = max((best - score) / 0.1, (1 - kept / contrast) / 0.02, 1e-3)
        if cost < 1:
            share = math.log(cost) / math.log(cost / before) if before else 0
            return {"name": name, "conditions": asdict(c), "GAIN": gain / 2**share}
        gain, before = 2 * gain, cost


def fit_gain(records):
    """The lowest power law that is above every problem's need."""
    conditions = [Conditions(**record["conditions"]) for record in records]
    F = np.array([rules.features(c) for c in conditions])
    needs = np.array([record["GAIN"] for record in records])
    logs = np.log(needs / [rules.GAIN.baseline(c) for c in conditions])
    theta = optimize.linprog(F.mean(0), -F, -logs, bounds=[(None, None)] + [(-0.5, 0.5)] * 4).x
    excess = np.exp(F @ theta - logs)
    print(f"GAIN {tuple(theta.round(2).tolist())}: over the need by {np.median(excess):.1f}×")


def loss_curve(curve):
    """PSNR as a function of the log weight, falling off straight beyond the measured range."""
    t, value = np.array(curve).T * [[STEP], [1]]
    spline = interpolate.CubicSpline(t, value)
    return lambda u: spline(np.clip(u, t[0], t[-1])) - abs(u - np.clip(u, t[0], t[-1]))


def report(key, records, losses):
    names = np.array([record["name"] for record in records])
    parts = [
        f"{n} {losses[names == n].mean():.2f}/{losses[names == n].max():.2f}"
        for n in np.unique(names)
    ]
    print(f"{key}: dB lost, mean/worst: {', '.join(parts)}")


def fit(losses, size):
    def cost(theta):
        lost = losses(theta)
        return np.mean(lost + lost**2) + 0.01 * np.sum(theta**2)

    return optimize.minimize(cost, np.zeros(size)).x.round(2)


def fit_rules(records):
    def features(records, which="conditions"):
        return np.array([rules.features(Conditions(**record[which])) for record in records])

    for key in ("TV_WEIGHT", "DIFFERENCES_WEIGHT", "IDENTITY_WEIGHT"):
        chosen = [record for record in records if key in record]
        curves, F = [loss_curve(record[key]) for record in chosen], features(chosen)
        best = np.array([max(value for _, value in record[key]) for record in chosen])

        def losses(theta, curves=curves, F=F, best=best):
            return (best - [curve(t) for curve, t in zip(curves, F @ theta, strict=True)]).clip(0)

        theta = fit(losses, F.shape[1])
        report(f"{key} {tuple(theta.tolist())}", chosen, losses(theta))

    # A prior's own training fixes the constants, so only the change of the features counts.
    F = features(records) - features(records, "prior")
    surfaces = [[loss_curve(curve) for curve in record["RIDGE"]] for record in records]
    best = np.array([max(v for curve in record["RIDGE"] for _, v in curve) for record in records])

    def ridge_losses(theta):
        thresholds, scales = theta.reshape(2, -1) @ F.T
        inside = scales.clip(SCALES[0], SCALES[-1])
        values = [
            np.polyval(np.polyfit(SCALES, [curve(t) for curve in curves], 2), s)
            for curves, t, s in zip(surfaces, thresholds, inside, strict=True)
        ]
        return (best - values).clip(0) + 0.1 * abs(scales - inside)

    theta = fit(ridge_losses, 2 * F.shape[1])
    report(
        f"RIDGE_THRESHOLD, RIDGE_SCALE {theta.reshape(2, -1).tolist()}",
        records,
        ridge_losses(theta),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("prior", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--part", default="0/1")
    parser.add_argument(
        "--gain", action="store_true", help="fit the cap, once the rest is in place"
    )
    arguments = parser.parse_args()
    share, shares = map(int, arguments.part.split("/"))
    warnings.simplefilter("ignore", wp.ConvergenceWarning)

    def cached():
        arguments.cache.touch()
        return [json.loads(line) for line in arguments.cache.read_text().splitlines()]

    done = {record["index"] for record in cached()}
    for index, problem in enumerate(problems(arguments.data)):
        wanted = not arguments.gain or problem[0] != "denoise"  # denoising needs no cap
        if wanted and index % shares == share and index not in done:
            found = (
                needed_gain(*problem)
                if arguments.gain
                else measure_problem(arguments.prior, *problem)
            )
            record = {"index": index} | found
            with arguments.cache.open("a") as file:
                file.write(json.dumps(record) + "\n")
    (fit_gain if arguments.gain else fit_rules)(cached())


if __name__ == "__main__":
    main()
