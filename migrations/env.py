"""Runs the revisions on the connection that tfruns_py passes in, inside its transaction."""

from alembic import context

from tfruns_py.index.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
