"""Progress bars on standard error: silent unless a caller turns them on with `shown`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def shown() -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if _display.get() is not None or not (console.is_terminal or console.is_jupyter):
        yield
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction done. At most two bars show at a time."""
    display = _display.get()
    if display is None or len(display.tasks) >= 2:
        yield lambda fraction: None
        return
    task = display.add_task(description, total=1)
    try:
        yield lambda fraction: display.update(task, completed=fraction)
    finally:
        display.remove_task(task)
