"""A table for each scenario."""

from bench.tasks.counting import Row

LEGEND = (
    "A second: tasks, from the first call until the last success was stored. Drain: the part of that time after the "
    "last call.\nµs: CPU for each task, by process; the receiver runs the handlers. Unstored tasks ran, but their "
    "success was not stored."
)
MOST_COLUMNS = 20


def _cell(name: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.{2 if name.endswith('seconds') else 1}f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def table(rows: list[Row]) -> str:
    """Of one scenario's rows. One with many figures is turned on its side."""
    names = [name for name in rows[0] if name != "scenario"]
    lines = [[name.replace("_", " ") for name in names], *([_cell(name, row[name]) for name in names] for row in rows)]
    if len(names) > MOST_COLUMNS:
        lines = [list(column) for column in zip(*lines, strict=True)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines)


def tables(rows: list[Row]) -> str:
    scenarios = dict.fromkeys(row["scenario"] for row in rows)
    parts = [f"{name}\n{table([row for row in rows if row['scenario'] == name])}" for name in scenarios]
    return "\n\n".join([*parts, LEGEND])
