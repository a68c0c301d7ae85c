from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wellposed.cli import options as o
from wellposed.cli.groups import Common

EXPERIMENTS = {  # each one's module, and the arguments after the run
    "mnist": ["mnist"],
    "ct-table": ["ct_table"],
    "rate": ["rate"],
    **{f"stability-{letter}": ["stability", letter] for letter in "abc"},
}


def reproduce(
    experiment: Annotated[str, Argument(metavar="EXPERIMENT", help=", ".join(EXPERIMENTS))],
    data: Annotated[Path, Option(help="A folder with mnist/, ct/ or photos/.")],
    *,
    preset: o.Preset = "cpu",
    output: Annotated[
        Path | None, Option("-o", "--output", help="A folder.  [default: reproduced/PRESET]")
    ] = None,
    common: Common,
) -> None:
    """Rerun an experiment of the papers.

    Repeat an interrupted command to resume it.
    """
    from importlib import import_module

    from wellposed.cli import parse
    from wellposed.cli.output import check_outputs, print_json
    from wellposed.errors import InputError
    from wellposed.experiments.run import Run
    from wellposed.locks import owning
    from wellposed.storage import atomic
    from wellposed.training.recipe import check_preset

    if experiment not in EXPERIMENTS:
        raise InputError(f"the experiment is one of {', '.join(EXPERIMENTS)}, not {experiment!r}")
    folder = output or Path("reproduced", check_preset(preset))
    run = Run(data, folder, check_preset(preset), parse.device(common.device), common.seed)
    module, *arguments = EXPERIMENTS[experiment]
    with owning(folder, is_folder=True):
        if not (folder / "settings.json").exists():  # then no run has been here
            names = (f"{experiment}.md", f"{experiment}.png")
            check_outputs([folder / name for name in names], [], common.overwrite)
        table = import_module(f"wellposed.experiments.{module}").reproduce(run, *arguments)
        with atomic(folder / f"{experiment}.md") as partial:
            partial.write_text(f"{table}\n![]({experiment}.png)\n", "utf-8")
    if common.json:
        print_json({"output": folder, "rows": table.figures, "notes": table.notes})
    else:
        print(f"{table}\nThe table, picture and models are in {folder}.")
