"""A rehearsal on a large PostgreSQL database, beside PostgreSQL's own tools: `make bench-rehearsal`."""

from __future__ import annotations

import argparse
import itertools
import shlex
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks import report
from benchmarks.measuring import TOP, Results, machine, peak_memory, run, say, settle, timed
from benchmarks.product import Services, services
from takeback_client.plans import Plan
from tests.support.postgres import Postgres

ROWS_A_GIGABYTE = 4_600_000
BACKFILL_ROWS = 100_000
SCATTERED_ROWS = 1000
FILL = """
CREATE TABLE events (id bigint PRIMARY KEY, account integer, kind text, body text, made timestamptz, score integer);
INSERT INTO events
SELECT n, n % 50000, 'kind ' || n % 20, md5(n::text) || repeat(md5((-n)::text), 3),
       '2020-01-01'::timestamptz + n * interval '1 s'
FROM generate_series(1, {rows}) n;
CREATE INDEX ON events (account);
"""
TOUCH = "SELECT count(*) FROM events WHERE id < 10"
_ranges = itertools.count()


def psql(url: str, sql: str) -> str:
    return run("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-c", sql, url)


def step(plan: Plan, command: str) -> str:
    result = plan.shell(command)
    assert (result.exit_code, result.status) == (0, "succeeded"), result
    return str(result.output)


def in_psql(sql: str) -> str:
    return f"psql -XqAt -v ON_ERROR_STOP=1 -c {shlex.quote(sql)}"


def overhead(plan: Plan, command: str) -> float:
    """How much longer a decision takes than its command."""
    stamps: list[str] = []
    whole = timed(lambda: stamps.extend(step(plan, f"date +%s%N; {command}; date +%s%N").split()))
    return whole - (int(stamps[-1]) - int(stamps[0])) / 1e9


def backfill() -> str:
    """Each time of other rows."""
    first = next(_ranges) * BACKFILL_ROWS
    return f"UPDATE events SET score = length(body) WHERE id > {first} AND id <= {first + BACKFILL_ROWS}"


class Bench:
    def __init__(self, product: Services, postgres: Postgres, folder: Path, rows: int) -> None:
        self.results: Results = defaultdict(list)
        self._product = product
        self._postgres = postgres
        self._folder = folder
        self._rows = rows
        self.url: str = postgres.new_database()
        psql(self.url, FILL.format(rows=rows))
        psql(self.url, "VACUUM ANALYZE")
        self.size = int(psql(self.url, "SELECT pg_database_size(current_database())"))
        (folder / "app").mkdir(exist_ok=True)
        client = product.client
        client.resources.add("app", folder / "app")
        client.resources.add("db", self.url, strategy="rehearsal")
        client.projects.create("files", ["app"])
        client.projects.create("both", ["app", "db"])

    def _measure(self, name: str, seconds: float) -> None:
        self.results[name].append(seconds)
        say(f"{name}: {seconds:.3f} s")

    def open(self, name: str) -> Plan:
        """Until a query of the large table has been answered."""
        plans = []

        def work() -> None:
            plans.append(self._product.open("both"))
            step(plans[0], in_psql(TOUCH))

        settle()
        self._measure(name, timed(work))
        return plans[0]

    def restore_a_dump(self) -> None:
        dump = self._folder / "dump"
        programs = self._postgres.programs
        run(programs / "pg_dump", "--format=custom", "--compress=0", "--file", dump, self.url)
        target = self._postgres.new_database()
        settle()
        self._measure("restore", timed(lambda: run(programs / "pg_restore", "--dbname", target, dump)))
        psql(self.url, f"DROP DATABASE {target.rpartition('/')[2]}")
        dump.unlink()

    def checkpoints(self, plan: Plan, number: int) -> None:
        without_database = self._product.open("files")
        stride = self._rows // SCATTERED_ROWS
        for first in range(1, number + 1):
            ids = f"SELECT generate_series({first}, {stride * SCATTERED_ROWS}, {stride})"
            self._measure("usual", overhead(without_database, "true"))
            self._measure(
                "scattered", overhead(plan, in_psql(f"UPDATE events SET score = 1 WHERE id = ANY (ARRAY({ids}))"))
            )
        without_database.cancel()

    def roll_back(self, plan: Plan) -> None:
        """To a checkpoint that has all the scattered changes, until the dropped table answers again."""
        before = plan.checkpoint().checkpoint_id
        step(plan, in_psql("DROP TABLE events"))

        def work() -> None:
            plan.rollback(before)
            assert step(plan, in_psql(TOUCH)).strip() == "9"

        settle()
        self._measure("rollback", timed(work))

    def backfills(self, plan: Plan) -> None:
        psql(self.url, "CHECKPOINT")
        settle()
        self._measure("direct", timed(lambda: psql(self.url, backfill())))
        self._measure("rehearsed", timed(lambda: step(plan, in_psql(backfill()))))
        psql(self.url, "CHECKPOINT")
        settle()
        self._measure("applied", timed(plan.apply))
        assert plan.state == "applied", plan.latest.error


def measure(postgres: Postgres, folder: Path, rows: int, rounds: int) -> Bench:
    with ExitStack() as stack:
        product = stack.enter_context(services(folder / "home"))
        bench = Bench(product, postgres, folder, rows)
        stack.enter_context(peak_memory(product.pid, bench.results["memory"], children=False))
        bench.open("first").cancel()
        plan = bench.open("second")
        bench.checkpoints(plan, 5 * rounds)
        for _ in range(rounds):
            bench.restore_a_dump()
            bench.roll_back(plan)
        plan.cancel()
        # An Apply outdates the base, so all the plans are opened before the first.
        for plan in [bench.open("second") for _ in range(rounds)]:
            bench.backfills(plan)
    return bench


def table(large: Bench, small: Bench) -> tuple[str, bool]:
    """With whether every target is met."""
    took = {name: median(samples) for name, samples in large.results.items()}
    added = took["scattered"] - took["usual"]
    rows = [["Measure", "Target", "Takeback", "Beside it"]]
    verdicts = []

    def add(title: str, target: str, figure: str, is_met: bool, peer: str) -> None:
        rows.append([title, target, report.judged(figure, is_met), peer])
        verdicts.append(is_met)

    def add_ratio(title: str, name: str, peer: str, peers_title: str, most: float) -> None:
        ratio = took[name] / took[peer]
        add(
            title,
            f"{most:g}x",
            f"{took[name]:.2f} s, {ratio:.2f}x",
            ratio <= most,
            f"{peers_title}: {took[peer]:.2f} s",
        )

    usual = f"a decision without a database: {took['usual'] * 1000:.0f} ms"
    add("What 1,000 changed rows add to a decision", "100 ms", f"{added * 1000:.0f} ms", added <= 0.1, usual)
    add_ratio("Rollback of `DROP TABLE`", "rollback", "restore", "`pg_restore`", 0.2)
    add_ratio("Second plan", "second", "restore", "`pg_restore`", 0.1)
    add_ratio("100,000-row backfill, rehearsed", "rehearsed", "direct", "psql", 2)
    add_ratio("The same at Apply", "applied", "direct", "psql", 2)
    memory = took["memory"]
    smaller = small.results["memory"][0]
    peer = f"on {small.size / 1e6:,.0f} MB: {smaller / 1e6:.0f} MB"
    add("The services' peak memory", "no growth", f"{memory / 1e6:.0f} MB", memory <= 1.2 * smaller, peer)
    rows.append(["First plan", "", f"{took['first']:.1f} s, {took['first'] / took['restore']:.1f}x", "`pg_restore`"])
    return report.markdown(rows), all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rows = round(options.gigabytes * ROWS_A_GIGABYTE)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="takeback-bench-")))
        heading = machine(folder)
        postgres = Postgres()
        stack.callback(postgres.destroy)
        small = measure(postgres, folder, rows // 4, options.rounds)
        large = measure(postgres, folder, rows, options.rounds)
        version = psql(large.url, "SHOW server_version").split()[0]
    figures, all_are_met = table(large, small)
    text = f"{heading}. PostgreSQL {version}, with {large.size / 1e6:,.0f} MB.\n\n{figures}"
    print(text)
    report.write_section(TOP / "docs", "rehearsal figures", text)
    if not all_are_met:
        raise SystemExit("A target was missed.")


if __name__ == "__main__":
    main()
