"""Figures beside their targets."""

from collections.abc import Iterable


class Table:
    def __init__(self, *headings: str) -> None:
        self.rows = [[*headings, "target", ""]]
        self.missed = False

    def add(self, *cells: object, target: str = "", met: bool = True) -> None:
        verdict = ("met" if met else "MISSED") if target else ""
        self.rows.append([*map(str, cells), target, verdict])
        self.missed = self.missed or not met

    def show(self) -> int:
        """Prints the table, and returns the benchmark's exit status."""
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        for row in self.rows:
            print(_line(row, widths))
        return int(self.missed)


def _line(row: list[str], widths: Iterable[int]) -> str:
    return "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
