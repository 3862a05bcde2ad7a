"""`harvey-lab cache [show|prune]`"""

import math
from typing import Annotated

import typer

from harvey_lab.errors import InputError

app = typer.Typer(help="Show and prune the cache.")

_DEFAULT_DAYS = 30


@app.callback(invoke_without_command=True)
def _show_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        show()


@app.command()
def show() -> None:
    """List what the cache holds, and its size."""
    from rich.console import Console
    from rich.filesize import decimal

    from harvey_lab.cache import PARTS, disk_bytes
    from harvey_lab.files import cache_dir
    from harvey_lab.reports.terminal import print_table

    sizes = {part: disk_bytes(part.entries()) for part in PARTS}
    rows = [(f"{part.name}/", part.holds, decimal(size)) for part, size in sizes.items()]
    print_table(Console(), ("Folder", "Holds", "Size"), rows, text=2)
    print(f"\n{decimal(sum(sizes.values()))} in {cache_dir()}. `harvey-lab cache prune` removes what is not in use.")


@app.command()
def prune(
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", min=0, help=f"Unused for this long. By default, {_DEFAULT_DAYS}.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="However lately it was used.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")] = False,
) -> None:
    """Remove what has not been used lately. Whatever a running process may need is kept."""
    from rich.filesize import decimal

    from harvey_lab import cache
    from harvey_lab.files import cache_dir

    if everything and older_than is not None:
        raise InputError("Give --all or --older-than, not both.")
    if older_than is not None and not math.isfinite(older_than):
        raise InputError(f"--older-than takes a number of days, not {older_than}.")
    days = 0 if everything else _DEFAULT_DAYS if older_than is None else older_than
    if not cache_dir().is_dir():
        print(f"There is no cache in {cache_dir()}.")
        return
    entries = [entry for part in cache.PARTS for entry in part.entries()]
    before = cache.disk_bytes(entries)
    if dry_run:
        stale = set(cache.stale_entries(cache.PARTS, days))
        for entry in sorted(stale):
            print(entry)
        entries = [entry for entry in entries if entry not in stale]
    else:
        cache.prune(cache.PARTS, days)
    left = cache.disk_bytes(entries)
    print(f"{'Would free' if dry_run else 'Freed'} {decimal(max(before - left, 0))}, leaving {decimal(left)}.")
    if running := cache.processes_using_cache():
        print(f"Processes using the cache: {running}. All that was used since the first of them began is kept.")
