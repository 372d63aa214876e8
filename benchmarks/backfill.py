"""Times one UPDATE of every row of a table: run directly, as a step under `transaction_rollback`, and at Apply."""

from __future__ import annotations

import argparse
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.measuring import machine
from tests.sandbox.databases.support import Plan, UserDatabase
from tests.support.postgres import Postgres

_BACKFILL = "UPDATE users SET email = lower(email)"
_FILL = """
DROP TABLE IF EXISTS users;
CREATE TABLE users (id integer PRIMARY KEY, email text, seen integer, name text);
INSERT INTO users WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
SELECT i, 'User' || i || '@Example.com', 0, 'name ' || i FROM n
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    server = Postgres()
    try:
        with tempfile.TemporaryDirectory(prefix="takeback-bench-") as name:
            folder = Path(name)
            print(machine(folder))
            for kind, url in (("PostgreSQL", server.new_database()), ("SQLite", f"sqlite:///{folder}/users.db")):
                rounds = [_round(url, options.rows, folder / f"{kind}-{nth}") for nth in range(options.rounds)]
                direct, step, apply = map(statistics.median, zip(*rounds, strict=True))
                memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
                print(f"{kind}: directly {direct:.2f} s, step {step:.2f} s, Apply {apply:.2f} s, peak {memory} MiB")
    finally:
        server.destroy()


def _round(url: str, rows: int, folder: Path) -> tuple[float, float, float]:
    database = UserDatabase(url)

    def fill() -> None:
        database.do(_FILL.format(rows=rows))
        if database.is_postgresql:
            database.do("VACUUM ANALYZE users")

    fill()
    direct = _seconds(partial(database.do, _BACKFILL))
    fill()
    plan = Plan(database, folder)
    step = _seconds(partial(plan.run, _BACKFILL, timeout=1800))
    plan.restart()
    fill()
    return direct, step, _seconds(plan.apply)


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
