"""The command line. Commands import the library inside their bodies, so that `--help` is quick."""

import atexit
import gc
import logging
import os
import re
import sys
import warnings
from typing import Annotated

import typer

from wellposed import __version__, progress
from wellposed.cli.audit import audit
from wellposed.cli.ct import ct
from wellposed.cli.deblur import deblur
from wellposed.cli.demo import demo
from wellposed.cli.denoise import denoise
from wellposed.cli.groups import typed, with_groups
from wellposed.cli.info import info
from wellposed.cli.reproduce import reproduce
from wellposed.cli.simulate import simulate
from wellposed.cli.train import train
from wellposed.errors import InputError

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (demo, info, denoise, deblur, ct, simulate, train, audit, reproduce):
    app.command()(with_groups(command))


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Deblur, denoise and reconstruct CT with learned priors, with nothing to tune."""
    if version or context.invoked_subcommand is None:
        print(f"wellposed {__version__}" if version else context.get_help())
        raise typer.Exit
    if not _is_first() and context.invoked_subcommand not in ("denoise", "deblur", "ct", "train"):
        raise typer.Exit


def _is_first() -> bool:
    """Under `torchrun`, one process speaks, and does the work that is not shared."""
    return os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get("RANK", "0") == "0"


class _Notes(logging.Handler):
    """Holds notes until the input is accepted, so that bad input gets one line and no more."""

    def __init__(self) -> None:
        super().__init__()
        self.held: list[str] = []
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if _is_first() and (message := record.getMessage()) not in self.said:
            self.held.insert(0 if hasattr(record, "leads") else len(self.held), message)
            self.said.add(message)
        if record.name.startswith(("wellposed.cli", "wellposed.training", "wellposed.experiments")):
            self.flush()

    def flush(self) -> None:
        while self.held:
            print(self.held.pop(0), file=sys.stderr)


def program() -> None:
    """The command as a process of its own. The garbage collector would spend a second on
    PyTorch's modules, as they load and as the process ends."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    main()


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Exit status 1 means a result that failed its check, and 2 bad input."""
    arguments = sys.argv[1:] if arguments is None else arguments
    typed.set(arguments)
    # PyTorch then asks Linux for huge pages, which spares a volume most of its page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    notes, library = _Notes(), logging.getLogger("wellposed")
    library.setLevel(logging.INFO)
    library.addHandler(notes)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its errors come back as ours
    try:
        with warnings.catch_warnings(), progress.shown():
            warnings.showwarning = lambda message, *_: library.warning("warning: %s", message)
            status = app(arguments, prog_name="wellposed", standalone_mode=False)
    except (InputError, typer.TyperException) as error:
        notes.held.clear()
        message = error.format_message() if hasattr(error, "format_message") else str(error)
        print("wellposed:", " ".join(message.split()), file=sys.stderr)
        status = 2
    except (MemoryError, RuntimeError) as error:
        if not (
            isinstance(error, MemoryError) or re.search("allocate memory|out of memory", str(error))
        ):
            raise
        print("wellposed: out of memory: select less, or lower --size or --batch", file=sys.stderr)
        status = 2
    finally:
        if shared := sys.modules.get("wellposed.distributed"):
            shared.leave()
        notes.flush()
        library.removeHandler(notes)
    sys.exit(status or 0)
