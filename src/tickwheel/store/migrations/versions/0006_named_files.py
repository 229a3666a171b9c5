"""The name of the jobs file under which a job was applied."""

from alembic import op
from sqlalchemy import Column

from tickwheel.store.columns import name

revision = "0006"
down_revision = "0005"
older_nodes_may_run = False  # they would prune a named file's jobs


def upgrade() -> None:
    op.add_column("tw_jobs", Column("file_name", name(128)))
