"""Numbered Alembic migrations. Each sets `older_nodes_may_run`: whether nodes that do not know it can go on."""

from typing import Any

from alembic import op

from tickwheel.store.columns import TABLE_OPTIONS


def create_table(title: str, *parts: Any, **options: Any) -> None:
    op.create_table(f"tw_{title}", *parts, **TABLE_OPTIONS, **options)
