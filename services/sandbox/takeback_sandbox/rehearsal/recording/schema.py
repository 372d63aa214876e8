"""What is compared of a schema's change: what went. Whatever is made is made by the same statements."""

from __future__ import annotations

from collections.abc import Mapping

from takeback_sandbox.databases.postgres.catalog import CatalogRow


def dropped_objects(before: Mapping[str, CatalogRow], after: Mapping[str, CatalogRow]) -> list[str]:
    """Each as its kind and name. An index that was only built again has not gone."""
    left = {(row.schema_object.kind, row.schema_object.name) for row in after.values()}
    gone = (row.schema_object for identity, row in before.items() if identity not in after)
    return sorted(
        f"{each.kind} {each.name}" for each in gone if each.kind != "index" or (each.kind, each.name) not in left
    )
