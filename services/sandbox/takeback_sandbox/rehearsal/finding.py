"""What `takeback doctor` says of rehearsals."""

from __future__ import annotations

from takeback.sandbox.v1.workspace_pb2 import Finding
from takeback_sandbox.rehearsal.copies.programs import installed_programs
from takeback_sandbox.settings import Settings

_NAME = "rehearsals"


def rehearsals_finding(settings: Settings, *, unconfined: bool) -> Finding:
    if unconfined:
        return Finding(name=_NAME, detail="commands run unconfined", remedy="For rehearsals, make bubblewrap work.")
    first_of_each = {each.major: each for each in reversed(list(installed_programs(settings.postgresql_dirs)))}
    if not first_of_each:
        remedy = "For rehearsals, install the PostgreSQL server of your database's major version."
        return Finding(name=_NAME, detail="no PostgreSQL server programs were found", remedy=remedy)
    found = ", ".join(f"{major} in {first_of_each[major].folder}" for major in sorted(first_of_each))
    return Finding(name=_NAME, works=True, detail=f"PostgreSQL {found}")
