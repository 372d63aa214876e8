"""Actions, projects and profiles, kept by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import sqlalchemy as sa

from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.profile_pb2 import Profile
from takeback.plan.v1.project_pb2 import Project
from takeback_plan.domain.profiles import FIRST_DEFAULT, built_in_profiles, profile_name
from takeback_plan.store.tables import catalog
from takeback_shared.auth.principal import Namespaces
from takeback_shared.db.database import Database, changes_a_row
from takeback_shared.db.namespaces import is_named_within
from takeback_shared.errors import AlreadyExistsError, NotFoundError
from takeback_shared.ids import full_name
from takeback_shared.reasons import Reason
from takeback_shared.rpc.paging import decode_token, page_of, page_size, text_key

Item = TypeVar("Item", Action, Project, Profile)
_DEFAULT = {"kind": "default", "name": "profile"}


class DefinitionTable(Generic[Item]):
    """All definitions of one kind."""

    def __init__(
        self,
        database: Database,
        message: type[Item],
        normalise: Callable[[str], str],
        built_in: Mapping[str, Item],
        *,
        exists: Reason,
        not_found: Reason,
    ) -> None:
        self._database = database
        self._message: type[Item] = message
        self._kind = message.__name__.lower()
        self._normalise = normalise
        self._exists = exists
        self._not_found = not_found
        self.built_in: Mapping[str, Item] = built_in

    def put(self, connection: sa.Connection, item: Item, *, update: bool) -> None:
        body = item.SerializeToString()
        insert = self._database.insert(catalog).values(kind=self._kind, name=item.name, body=body)
        if update:
            connection.execute(insert.on_conflict_do_update(index_elements=["kind", "name"], set_={"body": body}))
        elif not changes_a_row(connection, insert.on_conflict_do_nothing()):
            raise AlreadyExistsError(
                self._exists,
                f"The {self._kind} {item.name} exists already. Choose another name, or `update` it.",
            )

    def get(self, connection: sa.Connection, given: str, *, lock: bool = False, **metadata: str) -> Item:
        """`metadata` goes into the error if there is none of that name."""
        name = self._normalise(given)
        if name in self.built_in:
            return self.built_in[name]
        query = sa.select(catalog.c.body).filter_by(kind=self._kind, name=name)
        body = connection.scalar(query.with_for_update() if lock else query)
        if body is None:
            raise NotFoundError(
                self._not_found,
                f"There is no {self._kind} {name or given!r}. See `takeback {self._kind} list`.",
                **metadata,
            )
        return self._message.FromString(body)

    def exists(self, name: str) -> bool:
        with self._database.read() as connection:
            return connection.scalar(sa.select(catalog.c.name).filter_by(kind=self._kind, name=name)) is not None

    def delete(self, connection: sa.Connection, given: str) -> None:
        name = self.get(connection, given, lock=True).name
        connection.execute(catalog.delete().filter_by(kind=self._kind, name=name))

    def page(self, connection: sa.Connection, size: int, token: str, allowed: Namespaces) -> tuple[list[Item], str]:
        after = decode_token(token, text_key) or ""
        query = sa.select(catalog.c.name, catalog.c.body).where(catalog.c.kind == self._kind, catalog.c.name > after)
        query = query.where(is_named_within(catalog.c.name, allowed))
        items = {name: item for name, item in self.built_in.items() if name > after}
        for row in connection.execute(query.order_by(catalog.c.name).limit(page_size(size) + 1)):
            items[row.name] = self._message.FromString(row.body)
        return page_of([(name, items[name]) for name in sorted(items)], page_size(size))


class Definitions:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.actions = DefinitionTable(
            database,
            Action,
            lambda name: full_name(name, "action"),
            {},
            exists=Reason.ACTION_EXISTS,
            not_found=Reason.ACTION_NOT_FOUND,
        )
        self.projects = DefinitionTable(
            database,
            Project,
            lambda name: full_name(name, "project"),
            {},
            exists=Reason.PROJECT_EXISTS,
            not_found=Reason.PROJECT_NOT_FOUND,
        )
        self.profiles = DefinitionTable(
            database,
            Profile,
            profile_name,
            built_in_profiles(),
            exists=Reason.PROFILE_EXISTS,
            not_found=Reason.PROFILE_NOT_FOUND,
        )

    def default_profile(self, connection: sa.Connection) -> str:
        body = connection.scalar(sa.select(catalog.c.body).filter_by(**_DEFAULT))
        return FIRST_DEFAULT if body is None else str(body.decode())

    def set_default_profile(self, connection: sa.Connection, name: str) -> None:
        insert = self._database.insert(catalog).values(**_DEFAULT, body=name.encode())
        connection.execute(insert.on_conflict_do_update(index_elements=["kind", "name"], set_={"body": name.encode()}))
