"""A progress bar on standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def track_progress(items: Iterable[Item], description: str, total: int, completed: int = 0) -> Iterator[Item]:
    """Yields `items`, with a progress bar if standard error is a terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(
        console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    ) as bar:
        yield from bar.track(items, total, completed, description=description)
