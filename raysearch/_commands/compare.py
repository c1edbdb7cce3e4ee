"""`raysearch compare`: studies side by side, in the terminal and as a page."""

from pathlib import Path

from rich.table import Table

from .._base.console import plain, say, shown
from .._base.errors import InputError
from .._base.files import user_path, write_whole
from .._report.comparison import Comparison, compare
from .._report.data import ReportData
from .._report.render import render

_PAGE = "compare.html"


def run_compare(studies: list[Path], to: Path | None) -> None:
    """Print the comparison and write its page, by default into the first study."""
    found = {(data := ReportData.read(path)).study.path: data for path in studies}
    if len(found) < 2:
        raise InputError("Name two studies or more to compare. For one, use `raysearch show`.")
    page = user_path(to) if to else next(iter(found)) / _PAGE
    if page.is_dir():
        raise InputError(f"{page} is a folder. Give --to a file, such as {page / _PAGE}.")
    comparison = compare([*found.values()])
    _print(comparison)
    try:
        write_whole(page, render("compare.html", vars(comparison)))
    except OSError as error:
        raise InputError(
            f"Cannot write {page}: {error.strerror}. Give --to another file."
        ) from error
    say(f"\nPage: {shown(page)}", "bold")


def _print(comparison: Comparison) -> None:
    if comparison.differences:
        say("The scores are of different problems, so they do not compare.", "bold yellow")
    for line in [*comparison.differences, *comparison.doubts]:
        say(line, "yellow")
    table = Table(box=None, pad_edge=False, show_header=False)
    for _ in range(len(comparison.names) + 1):
        table.add_column(overflow="fold")
    for heading, rows in comparison.tables.items():
        if rows:
            table.add_row()
            table.add_row(*map(plain, [heading, *comparison.names]), style="bold")
        for name, cells in rows:
            table.add_row(*map(plain, [name, *cells]))
    say(table)
    if comparison.verdict:
        say(f"\n{comparison.verdict}")
