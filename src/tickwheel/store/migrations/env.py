"""Alembic's entry point. `store.schema` decides everything and passes it in."""

from alembic import context

context.configure(**context.config.attributes)
with context.begin_transaction():
    context.run_migrations()
