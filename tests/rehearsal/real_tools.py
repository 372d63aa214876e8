"""Django, Alembic and asyncpg in a plan, through the command line. `make test-databases` runs this."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.rehearsal.support import PROGRAM_FOLDERS, Database
from tests.support.cli import Cli, point_at
from tests.support.sandboxes import make_folder
from tests.support.shared_stack import remove_definitions, running_stack

PYTHON = sys.executable
DJANGO_PROJECT = {
    "manage.py": """
import os, sys
from django.core.management import execute_from_command_line
os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
sys.dont_write_bytecode = True
execute_from_command_line(sys.argv)
""",
    "settings.py": """
import os
from urllib.parse import urlsplit
url = urlsplit(os.environ["DATABASE_URL"])
SECRET_KEY = "test"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "shop"]
DATABASES = {"default": {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}}
""",
    "shop/__init__.py": "",
    "shop/migrations/__init__.py": "",
    "shop/models.py": """
from django.db import models
class Customer(models.Model):
    name = models.CharField(max_length=50)
    fax = models.CharField(max_length=20, null=True)
""",
    "shop/tests.py": """
from django.test import TestCase
from shop import models
class Shop(TestCase):
    def test_starts_empty(self):
        models.Order.objects.create(customer=models.Customer.objects.create(name="a"))
        self.assertEqual(models.Customer.objects.count(), 1)
""",
}
NEW_MODELS = """
from django.db import models
class Customer(models.Model):
    name = models.CharField(max_length=80, db_index=True)
    is_active = models.BooleanField(default=True)
class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE)
"""
BACKFILL = """
from shop.models import *
for customer in Customer.objects.order_by("id").iterator(chunk_size=20):
    Order.objects.get_or_create(customer=customer)
"""
ALEMBIC_PROJECT = {
    "alembic.ini": "[alembic]\nscript_location = migrations\n",
    "migrations/env.py": """
import os, sqlalchemy
from alembic import context
with sqlalchemy.create_engine(os.environ["DATABASE_URL"]).connect() as connection:
    context.configure(connection=connection, transaction_per_migration=True)
    with context.begin_transaction():
        context.run_migrations()
""",
    "migrations/versions/one.py": """
import sqlalchemy as sa
from alembic import op
revision = "one"
down_revision = None
def upgrade():
    plans = op.create_table("plans", sa.Column("id", sa.Integer, primary_key=True),
                            sa.Column("tier", sa.Enum("free", "paid", name="tier")))
    op.bulk_insert(plans, [{"tier": "free"}, {"tier": "paid"}])
    op.add_column("users", sa.Column("plan_id", sa.Integer, sa.ForeignKey("plans.id")))
    users = sa.Table("users", sa.MetaData(), autoload_with=op.get_bind())
    op.execute(users.update().values(plan_id=1))
""",
    "migrations/versions/two.py": """
import sqlalchemy as sa
from alembic import op
revision = "two"
down_revision = "one"
def upgrade():
    op.alter_column("orders", "price", type_=sa.Numeric(8, 1))
    with op.get_context().autocommit_block():
        op.create_index("by_plan", "users", ["plan_id"], postgresql_concurrently=True)
""",
}
WITH_ASYNCPG = """
import asyncio, decimal, os, asyncpg
async def main():
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=2, max_size=2) as pool:
        user = await pool.fetchval("INSERT INTO users (email, mood) VALUES ($1, $2) RETURNING id", "eve", "glad")
        await pool.executemany("INSERT INTO orders (price, user_id) VALUES ($1, $2)", [(n, user) for n in range(50)])
        async with pool.acquire() as db, db.transaction():
            await db.copy_records_to_table("orders", records=[(decimal.Decimal(1), 1)], columns=["price", "user_id"])
            async for row in db.cursor("SELECT id, email FROM users ORDER BY id", prefetch=2):
                await db.execute("INSERT INTO tags (name) VALUES ($1)", row["email"])
            await db.execute("UPDATE users SET seen = 0 WHERE mood = ANY ($1::mood[])", ["glad"])
        try:
            await pool.execute("DELETE FROM orders; SELECT pg_sleep(60)", timeout=0.2)
        except TimeoutError:
            await pool.execute("CREATE TABLE a (); CREATE TABLE b ()")
asyncio.run(main())
"""


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("home")) as stack:
        yield stack


@pytest.fixture
def project(services, postgres, template, tmp_path, monkeypatch):
    """A folder and a database, and a twin of each on which the same commands run directly."""
    point_at(services, monkeypatch)
    remove_definitions()
    cli = Cli()
    real, twin = (Database(postgres, postgres.new_database()) for _ in range(2))
    for database in (real, twin):
        database.remake_from(template)

    def directly(folder, database, *command):
        subprocess.run(command, cwd=tmp_path / folder, env={"DATABASE_URL": database.url}, check=True)

    def start(files, *earlier_commands):
        for folder, database in (("app", real), ("twin", twin)):
            make_folder(tmp_path / folder, files)
            for command in earlier_commands:
                directly(folder, database, *command)
        cli("resource", "add", "app", tmp_path / "app", *(f"--read-only={each}" for each in PROGRAM_FOLDERS))
        cli("resource", "add", "db", real.url, "--strategy", "rehearsal")
        cli("project", "create", "shop", "--resource", "app", "--resource", "db")
        return cli.json("plan", "open", "shop", "--live")["plan_id"]

    def on_both(plan, *command):
        directly("twin", twin, *command)
        return cli("plan", "step", plan, "--", *command)

    return SimpleNamespace(cli=cli, real=real, twin=twin, start=start, on_both=on_both)


def manage(*arguments):
    return PYTHON, "manage.py", *arguments


def migrate_with_django(project):
    fill = "from shop.models import *; Customer.objects.bulk_create(Customer(name=n, fax=n) for n in range(60))"
    plan = project.start(DJANGO_PROJECT, manage("makemigrations"), manage("migrate"), manage("shell", "-c", fill))
    project.on_both(plan, "/bin/sh", "-c", 'printf %s "$0" > shop/models.py', NEW_MODELS)
    project.on_both(plan, *manage("makemigrations", "--name", "orders"))
    project.on_both(plan, *manage("migrate"))
    return plan


def test_django_migrates_tests_rolls_back_and_applies(project, tmp_path):
    cli = project.cli
    plan = migrate_with_django(project)
    before = project.real.dump()
    project.on_both(plan, *manage("shell", "-c", BACKFILL))
    assert "Ran 1 test" in cli("plan", "step", plan, "--", *manage("test")).out
    good = cli.json("plan", "status", plan)["head_checkpoint_id"]
    dump = cli("plan", "step", plan, "--", "sh", "-c", "pg_dump | grep -v restrict").out
    cli("plan", "step", plan, "--", *manage("migrate", "shop", "zero"))
    cli("plan", "step", plan, "--", "rm", "-r", "shop/migrations")
    cli("plan", "rollback", plan, good)
    assert cli("plan", "step", plan, "--", "sh", "-c", "pg_dump | grep -v restrict").out == dump

    review = cli("plan", "diff", plan).out
    for shown in ("0002_orders.py", "public.shop_customer.fax: 60 values lost", "60 rows inserted", "ACCESS EXCLUSIVE"):
        assert shown in review
    assert project.real.dump() == before
    cli("plan", "apply", plan, "--yes")
    for database in (project.real, project.twin):
        database.do("UPDATE django_migrations SET applied = '2020-01-01'")
    assert project.real.dump() == project.twin.dump()
    assert (tmp_path / "app/shop/migrations/0002_orders.py").exists()


def test_djangos_permissions_never_go_to_a_model_that_has_taken_the_id(project):
    plan = migrate_with_django(project)
    project.real.do("INSERT INTO django_content_type (app_label, model) VALUES ('other', 'theirs')")
    before = project.real.dump()
    refused = project.cli("plan", "apply", plan, "--yes", status=None)
    assert "django_content_type_id_seq" in refused.out + refused.err
    assert (refused.status, project.real.dump()) == (1, before)

    project.cli("plan", "rebase", plan)
    project.cli("plan", "apply", plan, "--yes")
    owners = "SELECT model FROM auth_permission JOIN django_content_type t ON t.id = content_type_id"
    assert project.real.do(f"{owners} WHERE codename LIKE '%_order'") == [("order",)] * 4


def test_alembic_upgrades_in_phases(project):
    plan = project.start(ALEMBIC_PROJECT)
    project.on_both(plan, PYTHON, "-B", "-m", "alembic", "upgrade", "head")
    assert "--in-phases" in project.cli("plan", "apply", plan, "--yes", status=1).err
    project.cli("plan", "apply", plan, "--yes", "--in-phases")
    assert project.real.dump() == project.twin.dump()


def test_a_client_that_is_not_libpqs(project):
    plan = project.start({"load.py": WITH_ASYNCPG})
    project.on_both(plan, PYTHON, "load.py")
    project.cli("plan", "apply", plan, "--yes")
    assert project.real.dump() == project.twin.dump()
    assert project.real.do("SELECT count(*) FROM orders") == [(54,)]
