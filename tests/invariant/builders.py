"""Short ways to write rules, changes and requests."""

from takeback.invariant.v1 import invariant_pb2 as pb
from takeback.invariant.v1.verdict_pb2 import ChangePage, CheckInvariantsRequest
from takeback.type.v1 import change_pb2
from takeback.type.v1.change_pb2 import LAYOUT_FILES, LAYOUT_STATEMENTS, Change, Entry
from takeback_shared.ids import new_id

EACH_DECISION = pb.CHECK_TIME_EACH_DECISION
BEFORE_APPLY = pb.CHECK_TIME_BEFORE_APPLY


def rule(name="keep", protect=None, **fields):
    if protect is not None:
        fields["protect"] = pb.Protect(globs=protect)
    return pb.Invariant(name=name, **fields)


def rule_from_a_newer_release():
    return pb.Invariant.FromString(rule(text="t").SerializeToString() + b"\xfa\x01\x01x")


def effective_rule(*args, on=("app",), **fields):
    return pb.EffectiveInvariant(invariant=rule(*args, **fields), resources=on)


def project(name, *resources):
    """A resource whose name ends in `db` is a database."""
    return pb.PlanProject(
        name=name,
        resources=[
            pb.PlanResource(name=each, layout=LAYOUT_STATEMENTS if each.endswith("db") else LAYOUT_FILES)
            for each in resources
        ],
    )


def file(size=1, mode=0o644):
    return Entry(kind=change_pb2.ENTRY_KIND_FILE, mode=mode, size=size)


def folder(mode=0o755):
    return Entry(kind=change_pb2.ENTRY_KIND_FOLDER, mode=mode)


def symlink(target=b"elsewhere"):
    return Entry(kind=change_pb2.ENTRY_KIND_SYMLINK, link_target=target)


def change(path, old, new, resource="app"):
    path = path.encode() if isinstance(path, str) else path
    return Change(resource=resource, path=path, old_entry=old, new_entry=new, layout=LAYOUT_FILES)


def edit(path, resource="app"):
    return change(path, file(1), file(2), resource)


def check_request(rules, changes=(), **fields):
    """A check that brings its own changes, unless they are None."""
    defaults = {
        "request_id": new_id(),
        "time": EACH_DECISION,
        "plan_id": "plan",
        "decision_id": "decision",
        "from_checkpoint_id": "before",
        "to_checkpoint_id": "after",
        "first_page": None if changes is None else ChangePage(changes=changes),
    }
    return CheckInvariantsRequest(invariants=rules, **defaults | fields)
