"""`takeback database`."""

from __future__ import annotations

import click

from takeback_client.cli.current_plan import find_current_plan, project_for, top_for_new_plan
from takeback_client.cli.folder_database import forget_database, remembered_database
from takeback_client.cli.invocation import Invocation, command
from takeback_client.json_form import as_json
from takeback_client.presentation.copies import copies_of, what_is_copied
from takeback_shared.errors import NotFoundError
from takeback_shared.reasons import Reason


@command("takeback database", "takeback database --forget")
@click.option("--forget", is_flag=True, help="Start later plans without it.")
@click.option("--refresh", is_flag=True, help="Start the next plan from a new copy.")
def database(invocation: Invocation, forget: bool, refresh: bool) -> None:
    """Show or forget the database that plans here get a copy of.

    `takeback do --database URL` names one. An open plan keeps the copy that it has.
    """
    if forget and refresh:
        raise click.UsageError("Give --forget or --refresh, not both.")
    client = invocation.client
    current = find_current_plan(client)
    top = current.top if current else top_for_new_plan()
    remembered = remembered_database(client, top)
    if remembered is None:
        text = f"No database is remembered for {top}. Name one with `takeback do --database URL -- COMMAND`."
        if refresh:
            raise NotFoundError(Reason.RESOURCE_NOT_FOUND, text)
    elif forget:
        forget_database(client, top, project_for(client, top))
        text = f"Forgot {remembered.location}. `takeback clean --all` deletes the copies that no open plan needs."
    elif refresh:
        client.resources.refresh(remembered.name)
        text = f"The next plan on {top} starts from a new copy of {what_is_copied(remembered)}."
    else:
        text = f"Plans on {top} work on a copy of {what_is_copied(remembered)}."
    resource = as_json(remembered) if remembered and not forget else None
    invocation.report({"folder": str(top), "database": resource}, text)
    for copy in copies_of(current.plan.latest, plan_id=".") if current else ():
        invocation.notes.line(f"The open plan has a copy {copy}")
