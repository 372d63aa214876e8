"""Several projects do random work while their daemon is killed, its disks fill up, and a prune runs."""

import random
import threading
import time
import traceback
from collections import Counter

from tests.crashes.caller import Caller
from tests.crashes.checker import Checker
from tests.crashes.points import named_points
from tests.crashes.resources import Resources
from tests.crashes.victim import Victim
from tests.crashes.walker import Walker

PROJECTS = (
    ("git_worktree", None),
    ("copy_on_write", "sqlite"),
    ("overlay", "postgresql"),
    ("snapshot", "sqlite"),
    ("git_url", None),
)
# A life is measured in the fault points that it reaches, so that a slow machine does as much between two kills.
_LONGEST_LIFE = 160


class Hunted(Victim):
    """Each life ends at a named point, at a random moment of its work, or at one of its start and recovery."""

    def __init__(self, home, evidence, disks, seed):
        super().__init__(home, evidence)
        self.hunting = threading.Event()
        self.early = set()
        """The lives that were to end as they started and recovered."""
        self._disks = disks
        self._random = random.Random(f"{seed} kills")
        self._points = sorted(named_points())

    def born(self):
        chance = self._random
        life = len(self.kills)
        reached = Counter()
        manner = chance.choices(("point", "moment", "early"), (5, 3, 2))[0]
        moment = chance.uniform(0, 0.03)
        length = chance.randint(1, _LONGEST_LIFE)
        wanted = ()
        if manner == "point":
            kills = Counter(self.kills)
            rarity = [1 / (1 + kills[point]) for point in self._points]
            length = _LONGEST_LIFE
            wanted = chance.choices(self._points, rarity, k=4)
        elif manner == "early":
            self.early.add(life)
            length = chance.randint(0, 4)
        nth = chance.choice((1, 1, 2))

        def kill():
            if self.hunting.is_set():
                self.kill(life)

        def trap(point):
            reached[point] += 1
            if manner == "early":
                return self.hunting.is_set() and reached.total() == length
            if reached.total() == length:
                threading.Timer(moment, kill).start()
            return self.hunting.is_set() and point in wanted and reached[point] == nth

        self.trap = trap
        if not length:
            threading.Timer(moment * 10, kill).start()

    def excuses(self, since):
        excused = self._disks.was_full_since(since)
        self._disks.wait_for_room()
        return excused


class Soak:
    def __init__(self, victim, disks, seed):
        self.victim = victim
        self._disks = disks
        self._seed = seed
        self.checkers = []
        self.failures = []
        self.counts = Counter()
        self._over = threading.Event()

    def run(self, home_disk, resource_disk, postgres, kinds, kills, seconds):
        """Returns once there were so many kills, or at the first mismatch."""
        for kind, database in (project for project in PROJECTS if project[0] in kinds):
            resources = Resources(resource_disk / kind, kind, database, postgres)
            checker = Checker(self.victim, self._disks, resources, kind)
            checker.person.edits_after_kill = lambda: len(self.victim.kills) % 2 == 0
            self.checkers.append(checker)
        jobs = {checker.name: Walker(checker, self._random(checker.name)).advance for checker in self.checkers}
        jobs["disks"] = self._filling({"home": home_disk, "resource": resource_disk})
        jobs["prune"] = self._pruning()
        threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in jobs.items()]
        self.victim.hunting.set()
        self.victim.kill()
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + seconds
        while len(self.victim.kills) < kills and not self._over.wait(0.05):
            if time.monotonic() > deadline:
                self.failures.append(f"There were only {len(self.victim.kills)} kills in {seconds} seconds.")
                break
        self.victim.hunting.clear()
        self._over.set()
        for thread in threads:
            thread.join()
        if not self.failures:
            self._repeat("the end", self._finish, once=True)
        for checker in self.checkers:
            checker.close()

    def _finish(self):
        for checker in self.checkers:
            checker.finish()
        self.failures += map(str, self.checkers[0].caller.call("Verify").damages)
        self.victim.wait_until_idle()
        pruned = self.checkers[0].caller.call("Prune", retention={}, grace={})
        left = self.victim.leftovers() + [each for checker in self.checkers for each in checker.resources.leftovers()]
        left += [f"{pruned.bytes_stored} bytes in the store"] if pruned.bytes_stored else []
        self.failures += [f"Left behind: {each}" for each in left]

    def _random(self, purpose):
        return random.Random(f"{self._seed} {purpose}")

    def _repeat(self, name, job, once=False):
        try:
            job()
            while not (once or self._over.is_set()):
                job()
        except Exception:  # noqa: BLE001
            self.failures.append(f"{name}: {traceback.format_exc()}")
            self._over.set()

    def _filling(self, disks):
        chance = self._random("disks")

        def fill():
            if not self._over.wait(chance.uniform(1, 6)):
                name = chance.choice(list(disks))
                of_inodes = chance.random() < 0.25
                with self._disks.full(disks[name], chance.choice((0, 0, 1, 4, 40)), of_inodes=of_inodes):
                    self._over.wait(chance.uniform(0.2, 1.2))
                self.counts[f"{name} disk full"] += 1

        return fill

    def _pruning(self):
        chance = self._random("prune")
        caller = Caller(self.victim, self._disks)

        def prune():
            if not self._over.wait(chance.uniform(0.5, 4)):
                caller.begin()
                pruned = caller.call("Prune", retention={}, grace={"seconds": chance.choice((0, 1))})
                self.counts.update({"prunes": 1, "checkpoints pruned": pruned.checkpoints_deleted})

        return prune
