"""A real database, and a project that rehearses on it."""

import psycopg

from takeback_shared.ids import new_id
from tests.support.plans import sh
from tests.support.sandboxes import add_resource, make_folder

SCHEMA = """
CREATE TABLE parent (id serial PRIMARY KEY, name text);
CREATE TABLE child (parent_id int REFERENCES parent ON DELETE CASCADE, name text);
INSERT INTO parent (name) VALUES ('old');
INSERT INTO child VALUES (1, 'a'), (1, 'b'), (1, 'c');
"""
PARENTS = "SELECT name FROM parent ORDER BY id"


def psql(statement, name="", **more):
    return sh(f'psql -XAtq -v ON_ERROR_STOP=1 -c "{statement}"', name, **more)


def add_parent(name):
    return psql(f"INSERT INTO parent (name) VALUES ('{name}')", name)


def asked(plan, query=PARENTS):
    """What the plan's own copy answers, as a step."""
    decision = plan.step(psql(query))
    assert decision.exit_code == 0, decision.output
    return decision.output.decode().split()


class Production:
    def __init__(self, api, postgres, files=None, strategy="rehearsal"):
        self.api = api
        self.url = postgres.new_database()
        self.run(SCHEMA)
        space = f"r{new_id().lower()}"
        self.folder = make_folder(api.folder / space, files or {})
        self.project = f"{space}/project"
        resources = [
            add_resource(api.services, f"{space}/app", self.folder, "copy_on_write").name,
            add_resource(api.services, f"{space}/db", self.url, strategy).name,
        ]
        api.CreateProject(project={"name": self.project, "resources": resources})

    def run(self, statement):
        """Returns the first column of its rows."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return [row[0] for row in cursor] if cursor.description else None

    def plan(self, *steps, **more):
        return self.api.run(*steps, on=(self.project, self.folder), **more)
