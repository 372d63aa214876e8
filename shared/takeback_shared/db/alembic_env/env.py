"""Alembic runs this file to migrate, on the connection and in the transaction that `migrate` gives it."""

from alembic import context

context.configure(context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
