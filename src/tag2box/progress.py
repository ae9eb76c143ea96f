"""Messages and progress bars. Both go to stderr, so that stdout carries only results."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta

LOG_INTERVAL_SECONDS = 30


def is_under_torchrun() -> bool:
    """With more than one process."""
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def _is_speaker() -> bool:
    """Under torchrun, only the first process speaks."""
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if _is_speaker():
        print(message, file=sys.stderr, flush=True)


def track[T](items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    """Yield `items` behind a bar with the time remaining. A log file gets a plain line now and then instead."""
    if _is_speaker() and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns, console = (*Progress.get_default_columns(), MofNCompleteColumn()), Console(stderr=True)
        with Progress(*columns, console=console, redirect_stdout=sys.stdout.isatty(), speed_estimate_period=300) as bar:
            task = bar.add_task(description, total=total)
            for item in items:
                yield item
                bar.advance(task)
        return
    start = last = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - last > LOG_INTERVAL_SECONDS:
            last = now
            left = f"/{total}, {timedelta(seconds=round((now - start) * (total / done - 1)))} left" if total else ""
            say(f"{description}: {done}{left}")
