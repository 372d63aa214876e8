"""What a project's files, rows and plans must be. It is pure, and shares no code with the product.

Files are in the form that `walk` gives. A table's rows map `id` to `n`. Most edits build on what they find, so one that
runs twice, or on the wrong state, shows.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

FOLDER = ("folder", 0o755, b"")


def file(data, mode=0o644):
    return ("file", mode, data)


@dataclass(frozen=True)
class Contents:
    files: dict
    rows: dict
    statements: tuple = ()
    """The SQL that a plan has run, and not yet applied."""

    def changed(self, old, new):
        """With the change from `old` to `new` made to its files. Where both sides changed a path, that wins."""
        touched = old.differences(new)
        kept = {path: held for path, held in self.files.items() if path not in touched}
        return replace(self, files=kept | {path: new.files[path] for path in touched if path in new.files})

    def merged(self, old, new):
        """The same, with markers around each file, of one line, that both sides changed in different ways."""
        marked = {
            path: file(b"<<<<<<< plan\n%b=======\n%b>>>>>>> incoming\n" % (self.files[path][2], new.files[path][2]))
            for path in self.clashes(old, new)
        }
        return replace(self, files=self.changed(old, new).files | marked)

    def clashes(self, old, new):
        return sorted(old.differences(new) & old.differences(self) & self.differences(new))

    def differences(self, other):
        return {path for path in {*self.files, *other.files} if self.files.get(path) != other.files.get(path)}


@dataclass(frozen=True)
class Write:
    """Replaces one file. Above 256 KiB its content goes into a pack."""

    number: int
    path: str = "a"
    size: int = 20

    def tool(self):
        return {"write_file": {"path": self.path.encode(), "content": self._data()}}

    def on(self, contents):
        return replace(contents, files=contents.files | {self.path.encode(): file(self._data())})

    def _data(self):
        return random.Random(self.number).randbytes(self.size)


@dataclass(frozen=True)
class Line:
    """Replaces the one line of the file that a person edits too."""

    number: int

    def tool(self):
        return {"write_file": {"path": b"shared", "content": b"%d\n" % self.number}}

    def on(self, contents):
        return replace(contents, files=contents.files | {b"shared": file(b"%d\n" % self.number)})


@dataclass(frozen=True)
class Span:
    """Adds a file to the folder that can be jammed, and replaces a later one that can be too."""

    number: int

    def tool(self):
        return {"shell": {"command": f"set -e; echo {self.number} > box/{self.number}; echo {self.number} > z"}}

    def on(self, contents):
        line = file(b"%d\n" % self.number)
        return replace(contents, files=contents.files | {b"box/%d" % self.number: line, b"z": line})


@dataclass(frozen=True)
class Call:
    """Has a side effect, and so needs approval: it calls an endpoint. Then it adds a line to the log."""

    number: int
    port: int

    def tool(self):
        call = f"exec 3<>/dev/tcp/127.0.0.1/{self.port}; echo {name_of(self)} >&3; cat <&3"
        return {"shell": {"command": f"bash -ec '{call}; echo {self.number} >> log'"}, "network": True}

    def on(self, contents):
        return replace(
            contents, files=contents.files | {b"log": file(contents.files[b"log"][2] + b"%d\n" % self.number)}
        )


@dataclass(frozen=True)
class Serve:
    """In a live plan, leaves a process that keeps adding to a note. The model cannot know a note's content."""

    number: int

    def tool(self):
        loop = f"while :; do echo more >> note-of-{self.number}; sleep 0.02; done"
        return {"shell": {"command": loop}, "background": True}

    def on(self, contents):
        return contents


@dataclass(frozen=True)
class Reshape:
    """Adds a line to a log, and turns a file into a folder with a program and a symlink, or back."""

    number: int

    def tool(self):
        to_file = f"rm -r shape; echo {self.number} > shape"
        to_folder = f"rm shape; mkdir shape; echo {self.number} > shape/run; chmod 755 shape/run; ln -s run shape/link"
        command = f"set -e; echo {self.number} >> log; if [ -d shape ]; then {to_file}; else {to_folder}; fi"
        return {"shell": {"command": command}}

    def on(self, contents):
        line = b"%d\n" % self.number
        files = {path: held for path, held in contents.files.items() if not path.startswith(b"shape")}
        files[b"log"] = file(files[b"log"][2] + line)
        if contents.files[b"shape"] == FOLDER:
            files[b"shape"] = file(line)
        else:
            files |= {b"shape": FOLDER, b"shape/run": file(line, 0o755), b"shape/link": ("symlink", 0, b"run")}
        return replace(contents, files=files)


@dataclass(frozen=True)
class Sql:
    """Adds to the first row, or inserts a row that counts the others. Either prints the value that it wrote."""

    number: int

    def tool(self):
        return {"sql": {"statement": self._statement()}}

    def on(self, contents):
        key, value = self._row(contents.rows)
        return Contents(contents.files, contents.rows | {key: value}, (*contents.statements, self._statement()))

    def output(self, contents):
        return b"<%d>" % self._row(contents.rows)[1]

    def _row(self, rows):
        return (self.number, len(rows)) if self.number % 2 else (0, rows[0] + self.number)

    def _statement(self):
        insert = f"INSERT INTO totals SELECT {self.number}, count(*) FROM totals"
        update = f"UPDATE totals SET n = n + {self.number} WHERE id = 0"
        return f"{insert if self.number % 2 else update} RETURNING '<' || n || '>'"


def name_of(edit):
    return f"step-{edit.number}"


@dataclass(frozen=True, eq=False)
class Position:
    """A place in a plan's history: the decision that led to it, and what the workspace holds there."""

    contents: Contents
    base: Contents
    parent: "Position | None" = None
    name: str = ""
    edit: Write | Line | Span | Call | Serve | Reshape | Sql | None = None

    def then(self, *edits):
        position = self
        for edit in edits:
            position = Position(edit.on(position.contents), position.base, position, name_of(edit), edit)
        return position

    def line(self):
        """The decisions that stand, the first first."""
        return [*self.parent.line(), self] if self.parent else []

    def since(self, earlier):
        return self.line()[len(earlier.line()) :]


@dataclass(frozen=True)
class Plan:
    head: Position
    scripted: bool
    in_place: bool
    state: str = "open"
    events: Counter = field(default_factory=Counter)
    """How many events of each of the `COUNTED` types it has. They show an operation that changes no file."""
    conflicts: tuple = ()
    """The paths that stopped its last Apply, or that a rebase marked."""
    written: tuple = ()
    """The real resources just before and just after its Apply."""
    live: bool = False
    was_stopped: bool = False
    """Whether its `conflicts` are an Apply's, which it shows only until it moves or ends."""

    def moved(self, head, event=None):
        return replace(self, head=head, was_stopped=False, events=self.events + Counter([event] if event else []))


COUNTED = ("checkpoint_created", "rolled_back", "corrected", "applied")


@dataclass(frozen=True)
class World:
    """One project."""

    real: Contents
    """Its resources, without the work of a plan that is open in place."""
    plans: tuple = ()
    branches: dict = field(default_factory=dict)
    """The files and symlinks of each branch that was delivered."""

    def with_plan(self, index, plan):
        return replace(self, plans=(*self.plans[:index], plan, *self.plans[index + 1 :]))

    def open_plans(self):
        return [index for index, plan in enumerate(self.plans) if plan.state == "open"]

    def facts(self, plans):
        """All that an observer must find, of the resources and of the plans with these indexes."""
        in_place = [plan.head.contents for plan in self.plans if plan.in_place and plan.state == "open"]
        facts = {
            "real files": (in_place[0] if in_place else self.real).files,
            "real rows": self.real.rows,
            "branches": self.branches,
            "plans": len(self.plans),
        }
        for index, plan in enumerate(self.plans):
            if index in plans:
                facts[index, "state"] = plan.state
                facts[index, "events"] = plan.events
                facts[index, "conflicts"] = plan.conflicts
                facts[index, "decisions"] = [position.name for position in plan.head.line()]
                if plan.state == "open":  # A prune may take an ended plan's checkpoints.
                    facts[index, "files"] = plan.head.contents.files
                    facts[index, "statements"] = plan.head.contents.statements
        return facts


START = {b"a": file(b"a\n"), b"log": file(b""), b"shape": file(b"0\n"), b"theirs": file(b"0\n")}
START |= {b"shared": file(b"0\n"), b"box": FOLDER, b"box/0": file(b"0\n"), b"z": file(b"0\n")}
