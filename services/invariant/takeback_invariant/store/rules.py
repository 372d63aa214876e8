"""Global and project rules. Throughout, an empty project stands for the global scope."""

from __future__ import annotations

from collections.abc import Iterable

import sqlalchemy as sa

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback_invariant.store.tables import invariants
from takeback_shared import clock
from takeback_shared.auth.principal import Namespaces
from takeback_shared.db.database import Database, changes_a_row
from takeback_shared.db.namespaces import is_named_within
from takeback_shared.errors import AlreadyExistsError, NotFoundError
from takeback_shared.reasons import Reason
from takeback_shared.rpc import paging


class RuleTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, connection: sa.Connection, rule: Invariant, *, replace: bool) -> Invariant:
        rule.update_time.CopyFrom(clock.timestamp(clock.now()))
        message = rule.SerializeToString()
        insert = self._database.insert(invariants).values(project=rule.project, name=rule.name, message=message)
        if replace:
            insert = insert.on_conflict_do_update(index_elements=["project", "name"], set_={"message": message})
        else:
            insert = insert.on_conflict_do_nothing()
        if not changes_a_row(connection, insert):
            raise AlreadyExistsError(
                Reason.INVARIANT_EXISTS,
                f"There is already a {_describe(rule.project, rule.name)}. Choose another name, or `update` it.",
            )
        return rule

    def get(self, project: str, name: str) -> Invariant:
        with self._database.read() as connection:
            message = connection.scalar(sa.select(invariants.c.message).filter_by(project=project, name=name))
        if message is None:
            raise _not_found(project, name)
        return Invariant.FromString(message)

    def delete(self, connection: sa.Connection, project: str, name: str) -> None:
        if not connection.execute(invariants.delete().filter_by(project=project, name=name)).rowcount:
            raise _not_found(project, name)

    def page(self, only_project: str, size: int, token: str, allowed: Namespaces) -> tuple[list[Invariant], str]:
        size = paging.page_size(size)
        query = sa.select(invariants).order_by(invariants.c.project, invariants.c.name).limit(size + 1)
        # Global rules bind every namespace, so each may read them.
        query = query.where((invariants.c.project == "") | is_named_within(invariants.c.project, allowed))
        if only_project:
            query = query.filter_by(project=only_project)
        if after := paging.decode_token(token, _parse_page_key):
            query = query.where(sa.tuple_(invariants.c.project, invariants.c.name) > after)
        with self._database.read() as connection:
            rows = connection.execute(query).all()
        return paging.page_of(((f"{row.project} {row.name}", Invariant.FromString(row.message)) for row in rows), size)

    def for_projects(self, projects: Iterable[str]) -> list[Invariant]:
        """The global rules and these projects' rules, as they stood at one moment."""
        query = sa.select(invariants.c.message).where(invariants.c.project.in_(["", *projects]))
        with self._database.read() as connection:
            return [Invariant.FromString(message) for message in connection.scalars(query)]


def _parse_page_key(raw: bytes) -> tuple[str, str]:
    project, name = paging.text_key(raw).split(" ")
    return project, name


def _describe(project: str, name: str) -> str:
    return f"rule {name} in project {project}" if project else f"global rule {name}"


def _not_found(project: str, name: str) -> NotFoundError:
    return NotFoundError(
        Reason.INVARIANT_NOT_FOUND, f"There is no {_describe(project, name)}. See `takeback invariant list`."
    )
