import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from wellposed.cli import options as o
from wellposed.cli.groups import Common, OperatorOptions

log = logging.getLogger(__name__)


def audit(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="METHOD... IMAGES",
            help="Methods by name, as model files or as MODULE:NAME, then a folder of clean "
            "images. With --measured, the images may be left out.",
        ),
    ],
    *,
    noise: o.SimulatedNoise = None,
    noise_from: o.NoiseLike = None,
    measured: Annotated[
        Path | None, Option(help="Audit on this data, which pairs with IMAGES by name.")
    ] = None,
    count: Annotated[int, Option(min=1, help="Use at most this many items.")] = 8,
    crop: Annotated[
        int | None, Option(min=1, help="Use the images' central squares of this width.")
    ] = None,
    weight: o.Weight = None,
    max_gain: o.MaxGain = None,
    trials: Annotated[int, Option(min=1, help="Draws of random noise.")] = 8,
    effort: Annotated[float, Option(help="Scales the length of the search.")] = 1,
    fail_above: Annotated[
        float | None, Option(help="Exit with status 1 if a gain above this is found.")
    ] = None,
    report: o.Report = None,
    operator: OperatorOptions,
    common: Common,
) -> None:
    """Measure how much methods amplify noise."""
    from wellposed.cli.audit_inputs import load_case, split_arguments
    from wellposed.cli.operator import required_noise
    from wellposed.cli.output import check_outputs, check_report_name, print_json, print_table
    from wellposed.errors import positive
    from wellposed.methods.certificate import round_up
    from wellposed.noise.picture import checked_noise

    simulated = checked_noise(required_noise(noise, noise_from), None, "--noise")
    if fail_above is not None:
        positive(fail_above, "--fail-above", or_zero=True)
    names, images = split_arguments(arguments, measured is not None)
    check_report_name(report)
    inputs = [*arguments, measured, noise_from, operator.psf, operator.angles]
    check_outputs([report], inputs, common.overwrite)
    case = load_case(images, measured, operator, simulated, count, crop, common)
    methods = [case.method(name, weight, max_gain) for name in names]
    audits = [case.audit(*pair, trials, effort) for pair in zip(names, methods, strict=True)]

    if report is not None:
        from wellposed.reports.audit import write_report

        write_report(report, audits)
    failed = [
        a.name
        for a in audits
        if a.certificate_violated or (fail_above is not None and a.gain.worst > fail_above)
    ]
    if common.json:
        print_json({"audits": [a.summary() for a in audits], "failed": failed})
    else:
        rows = [["method", "PSNR dB", "accuracy", "C", "gain: random", "worst found", "proved"]]
        for a in audits:
            figures = (a.psnr, a.accuracy, a.stability_constant, a.gain.random, a.gain.worst)
            cells = ["-" if value is None else f"{value:#.4g}" for value in figures]
            rows.append(
                [a.name, *cells, "none" if a.gain.proven is None else round_up(a.gain.proven)]
            )
        print_table(rows)
        print("", *(f"{a.name}: {a.verdict}" for a in audits), sep="\n")
    for a in audits:
        for note in a.notes:
            log.info("%s: %s", a.name, note)
    if failed:
        log.info("failed: %s", ", ".join(failed))
        raise Exit(1)
