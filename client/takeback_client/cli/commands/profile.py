"""`takeback profile`."""

from __future__ import annotations

import click

from takeback.plan.v1.profile_pb2 import Gate, Profile
from takeback_client.cli import completion, options
from takeback_client.cli.file_inputs import profile_file
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.definitions import (
    about_to_be_replaced,
    report_definition,
    report_removal,
    warn_of_dropped_keys,
    warn_of_users,
)
from takeback_client.json_form import as_json
from takeback_client.values import enum_words


@command("takeback profile create --config examples/careful-profile.yaml")
@options.config_option
@options.update_option
def create(invocation: Invocation, file: str, update: bool) -> None:
    """Store an automation profile from a file."""
    with profile_file(file) as given:
        earlier = about_to_be_replaced(invocation.client.profiles.get, given.name) if update else None
        profile = invocation.client.profiles.create(given, update=update)
    invocation.report(as_json(profile), f"Stored the profile {profile.name}.")
    warn_of_dropped_keys(invocation, earlier, profile)


@command("takeback profile list")
def list_profiles(invocation: Invocation) -> None:
    """List profiles and their gates.

    At 0 a gate always passes, at 1 it always asks, and in between it passes when the actor's confidence reaches it.
    """
    chosen = invocation.client.profiles.default()

    def row(profile: Profile) -> list[str]:
        name = profile.name + (" (default)" if profile.name == chosen else "")
        return [name, *(f"{getattr(profile.gates, gate):g}" for gate in enum_words(Gate))]

    invocation.report_list(
        invocation.client.profiles.list(),
        ("name", *enum_words(Gate)),
        row,
        "There are no profiles.",
        lambda profile: {**as_json(profile), "default": profile.name == chosen},
    )


@command("takeback profile show cautious")
@click.argument("name", shell_complete=completion.profiles)
def show(invocation: Invocation, name: str) -> None:
    """Show a profile."""
    report_definition(invocation, invocation.client.profiles.get(name))


@command("takeback profile remove careful")
@click.argument("name", shell_complete=completion.profiles)
def remove(invocation: Invocation, name: str) -> None:
    """Delete a profile."""
    client = invocation.client
    full_name = client.profiles.get(name).name
    client.profiles.remove(name)
    report_removal(invocation, "profile", name)
    users = [f"the action {each.name}" for each in client.actions.list() if each.automation_profile == full_name]
    for project in client.projects.list():
        if full_name in (project.automation_profile, *project.allowed_profiles):
            users.append(f"the project {project.name}")
    warn_of_users(invocation, full_name, users)


@command("takeback profile default cautious")
@click.argument("name", required=False, shell_complete=completion.profiles)
@click.option("--unset", is_flag=True, help="Have no default, so that such plans ask at every gate.")
def default(invocation: Invocation, name: str | None, unset: bool) -> None:
    """Set or show the profile for plans that name none."""
    if name == "" or (name and unset):
        raise click.UsageError("Give either a profile's name or --unset.")
    profiles = invocation.client.profiles
    chosen = profiles.set_default(name) if name or unset else profiles.default()
    none = "There is no default profile, so a plan that has no other asks at every gate."
    invocation.report({"name": chosen}, f"The default profile is {chosen}." if chosen else none)
