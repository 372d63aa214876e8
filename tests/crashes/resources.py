"""A project's real resources, as their owner makes, edits and reads them: never through Takeback."""

import fcntl
import os
import sqlite3
import subprocess
from contextlib import closing

import psycopg

from tests.crashes.model import FOLDER, START, Contents, file
from tests.support.sandboxes import git, make_folder, walk

# A git URL is worked on as `git_worktree`, and only ever gets branches.
KINDS = ("git_worktree", "copy_on_write", "overlay", "snapshot", "git_url")
_GIT_MODES = {b"100644": ("file", 0o644), b"100755": ("file", 0o755), b"120000": ("symlink", 0)}
NOTE_PREFIX = "note-"


def without_notes(files):
    """A person writes those at moments that the model cannot know, so they are checked on their own."""
    return {path: held for path, held in files.items() if not path.startswith(NOTE_PREFIX.encode())}


class Resources:
    def __init__(self, top, kind, database=None, postgres=None):
        """`database` is "sqlite", "postgresql" or None."""
        self.kind = kind
        self.database = database
        self.is_git = kind.startswith("git")
        files = {path.decode(): held[2] for path, held in START.items() if held != FOLDER}
        self.folder = make_folder(top / "app", files, self.is_git)
        self.definitions = {"app": {"location": str(self.folder), "strategy": f"STRATEGY_{kind.upper()}"}}
        self._repository = self.folder / ".git"
        self._trees = {}
        if kind == "git_url":
            self._repository = top / "remote.git"
            git(top, "clone", "--bare", "--template=", self.folder, self._repository)
            self.definitions["app"] = {"location": f"file://{self._repository}"}
        if database:
            self._url = postgres.new_database() if database == "postgresql" else f"sqlite:///{top}/app.db"
            self.definitions["db"] = {"location": self._url}
            self._sql("CREATE TABLE totals (id integer PRIMARY KEY, n integer)")
            self._sql("INSERT INTO totals VALUES (0, 0)")
        self.start = Contents(START, {0: 0} if database else {})

    def edit(self, number, name="theirs"):
        """Changes a file, by default one that no plan writes, commits all that there is, and returns the change."""
        (self.folder / name).write_bytes(data := b"%d\n" % number)
        if self.is_git:
            git(self.folder, "add", "-A")
            git(self.folder, "commit", "-q", "-m", "Theirs")
        if self.kind == "git_url":
            git(self.folder, "push", "-q", self._repository, "main")
        return {name.encode(): file(data)}

    def jam(self, *, on):
        """Nothing can leave `box`, and `z` cannot be replaced. Only root can do this."""
        sign = "+" if on else "-"
        subprocess.run(["chattr", f"{sign}a", self.folder / "box"], check=True)
        subprocess.run(["chattr", f"{sign}i", self.folder / "z"], check=True)

    def files(self):
        return without_notes(walk(self.folder))

    def facts(self):
        return {
            "real files": self.files(),
            "real rows": dict(self._sql("SELECT id, n FROM totals")) if self.database else {},
            "branches": self._branches() if self.is_git else {},
        }

    def leftovers(self):
        """What Takeback has left in them or still holds, once its plans have ended."""
        found = [str(path) for path in self._repository.rglob("*.lock")]
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            found.append(f"a lock on {self.folder}")
        finally:
            os.close(descriptor)
        if self.database == "sqlite":
            found += self._sql("SELECT name FROM sqlite_schema WHERE name != 'totals'")
            found += self._sql("SELECT * FROM pragma_integrity_check WHERE integrity_check != 'ok'")
        elif self.database:
            found += self._sql(
                "SELECT mode FROM pg_locks WHERE relation = 'totals'::regclass AND database = "
                "(SELECT oid FROM pg_database WHERE datname = current_database())"
            )
        return found

    def _branches(self):
        lines = git(self._repository, "for-each-ref", "--format=%(refname:short) %(objectname)", "refs/heads")
        tips = dict(map(str.split, lines.splitlines()))
        return {name: self._tree(commit) for name, commit in tips.items() if name != "main"}

    def _tree(self, commit):
        def read(*arguments):
            return subprocess.check_output(["git", "--git-dir", self._repository, *arguments])

        if commit not in self._trees:
            assert git(self._repository, "rev-list", f"main..{commit}") == commit, "a branch holds several commits"
            entries = map(bytes.split, read("ls-tree", "-r", commit).splitlines())
            self._trees[commit] = {
                path: (*_GIT_MODES[mode], read("cat-file", "blob", blob)) for mode, _, blob, path in entries
            }
        return self._trees[commit]

    def _sql(self, statement):
        if self.database == "sqlite":
            connection = sqlite3.connect(self._url.removeprefix("sqlite:///"), isolation_level=None, timeout=60)
        else:
            connection = psycopg.connect(self._url, autocommit=True)
        with closing(connection):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []
