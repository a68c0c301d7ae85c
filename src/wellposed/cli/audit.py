import logging
import sys
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from functools import partial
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
            help="Methods by name, as model or ONNX files, or as MODULE:NAME, then a folder of "
            "clean images. With --measured, the images may be left out.",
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
    from wellposed.cli.audit_methods import audited, foreign_method, suited, weights_of
    from wellposed.cli.operator import required_noise
    from wellposed.cli.output import check_outputs, check_report_name, print_json
    from wellposed.cli.signing import signed
    from wellposed.errors import positive
    from wellposed.noise.picture import checked_noise
    from wellposed.stability.record import described

    simulated = checked_noise(required_noise(noise, noise_from), None, "--noise")
    if fail_above is not None:
        positive(fail_above, "--fail-above", or_zero=True)
    names, images = split_arguments(arguments, measured is not None)
    check_report_name(report)
    calibration = [noise_from, operator.psf, operator.angles]
    check_outputs([report], [*arguments, measured, *calibration], common.overwrite)
    with redirect_stdout(sys.stderr):  # what a user's code prints must not spoil the JSON
        foreign = {name: foreign_method(name) for name in names}
        load = partial(load_case, images, measured, operator, simulated, count, common)
        case = suited(load, foreign, crop)
        methods = [
            case.method(name, weight, max_gain) if foreign[name] is None else foreign[name]
            for name in names
        ]
        pairs = zip(names, methods, strict=True)
        audits = [audited(case, name, method, trials, effort) for name, method in pairs]
    record = signed([*case.files, *calibration], {}, common.seed, effort)
    for k, (name, method) in enumerate(zip(names, methods, strict=True)):
        weights = weights_of(name, method, case.A)
        audits[k] = replace(audits[k], provenance=replace(record, weights=weights))

    if report is not None:
        from wellposed.reports.audit import write_report

        write_report(report, audits, fail_above)
    failed = [a.name for a in audits if a.fails(fail_above)]
    if common.json:
        weights = {name: digest for a in audits for name, digest in a.provenance.weights.items()}
        whole = asdict(replace(record, weights=weights))
        print_json({"audits": [a.summary() for a in audits], "failed": failed, "provenance": whole})
    else:
        print(described(audits))
    for a in audits:
        for note in a.notes:
            log.info("%s: %s", a.name, note)
    if failed:
        log.info("failed: %s", ", ".join(failed))
        raise Exit(1)
