"""Chooses at random what a project does next, among the operations whose result the model knows."""

import itertools
import os

from tests.crashes import operations as op
from tests.crashes.model import Call, Line, Reshape, Serve, Span, Sql, Write

_LONGEST_PLAN = 8


class Walker:
    def __init__(self, checker, random):
        self._checker = checker
        self._random = random
        self._numbers = itertools.count(1)
        self._resources = checker.resources
        self._episode = iter(())
        """Operations that belong together, and come before any other."""

    def advance(self):
        checker = self._checker
        operation = next(self._episode, None) or self._choose()
        if isinstance(operation, op.Apply | op.Cancel):
            checker.audit()
        checker.perform(operation)
        if isinstance(operation, op.RejectedStep):  # It has no checkpoint of its own to come back to.
            checker.perform(op.Checkpoint(operation.plan))

    def _choose(self):
        checker = self._checker
        random = self._random
        open_plans = checker.world.open_plans()
        if len(open_plans) > 1:  # Once its source has ended, only a fork's own pins keep a prune away.
            return op.Cancel(open_plans[0])
        if not open_plans:
            checker.edit_outside(next(self._numbers))
            script = tuple(self._edit() for _ in range(random.choice((0, 0, 2, 3))))
            # A branch would deliver the notes that processes write, and a branch is compared whole.
            live = not script and self._resources.kind in ("copy_on_write", "overlay") and random.random() < 0.7
            return op.Open(self._resources.kind == "snapshot", script, live=live)
        (index,) = open_plans
        if episode := self._choose_episode(index):
            self._episode = episode
            return next(episode)
        if checker.world.plans[index].in_place and random.random() < 0.2:
            checker.person.lose_workspace(checker.seen.plans[index])
        options = [self._ending(index)]
        if len(checker.heads[index]) < _LONGEST_PLAN:
            options += self._work(index)
        operation = random.choice(options)
        if isinstance(operation, op.Rebase | op.Apply) and not checker.world.plans[index].in_place:
            checker.edit_outside(next(self._numbers))
        return operation

    def _choose_episode(self, index):
        chance = self._random.random()
        if self._resources.kind in ("snapshot", "git_url") or chance > 0.2:
            return None
        if chance > 0.15:
            return self._in_parts(index)
        return self._jam(index) if chance < 0.07 and os.geteuid() == 0 else self._clash(index)

    def _in_parts(self, index):
        yield op.Step(index, Write(next(self._numbers), "part"))
        yield op.Step(index, Reshape(next(self._numbers)))
        yield op.ApplyPart(index, "part")
        yield self._random.choice([op.Apply(index), op.Cancel(index)])

    def _jam(self, index):
        yield op.Step(index, Span(next(self._numbers)))
        yield op.JammedApply(index, then_cancel=self._random.random() < 0.5)

    def _clash(self, index):
        """A person edits the line that the plan does, in the same way or in another."""
        ours = Line(next(self._numbers))
        yield op.Step(index, ours)
        agrees = self._random.random() < 0.3
        self._checker.edit_outside(ours.number if agrees else next(self._numbers), "shared")
        if not agrees:
            yield op.Apply(index)
            yield op.Rebase(index)
            yield op.Step(index, Line(next(self._numbers)))
        yield op.Apply(index)

    def _ending(self, index):
        resources = self._resources
        chance = self._random.random()
        if chance < 0.2:
            return op.Cancel(index)
        as_branch = resources.kind == "git_url" or (resources.is_git and not resources.database and chance < 0.6)
        return op.Apply(index, f"work-{next(self._numbers)}" if as_branch else "")

    def _work(self, index):
        random = self._random
        plan = self._checker.world.plans[index]
        heads = self._checker.heads[index]
        options = [op.Step(index, self._edit()) for _ in range(3)]
        options += [op.Checkpoint(index), op.Rollback(index, *random.choice(heads))]
        if not plan.scripted:  # A script's correction would replay the step, and ask again.
            call = Call(next(self._numbers), self._checker.person.endpoint.port)
            options += [op.Step(index, call), *[op.RejectedStep(index, call)] * (random.random() < 0.4)]
        if plan.live:
            options += [op.Step(index, Serve(next(self._numbers)))] * 4
        if random.random() < 0.4:
            options.append(op.Fork(index, *random.choice(heads)))
        if not plan.in_place and random.random() < 0.5:
            options.append(op.Rebase(index))
        if steps := [position for position in plan.head.line() if position.edit]:
            target = random.choice(steps)
            if not plan.scripted or all(later.edit for later in plan.head.since(target)):
                options.append(op.Correct(index, target, self._edit(), "revert"))
            if random.random() < 0.5:
                options.append(op.Correct(index, target, self._edit(), "append"))
            if _stands_alone(target, plan.head):
                options.append(op.Undo(index, target))
        return options

    def _edit(self):
        number = next(self._numbers)
        random = self._random
        write = Write(number, random.choice("abc"), random.choice((20, 20, 5000, 300_000)))
        return random.choice([write, Reshape(number), *([Sql(number)] if self._resources.database else [])])


def _stands_alone(target, head):
    """Whether it wrote files, and nothing later wrote the same."""
    own = target.parent.contents.differences(target.contents)
    return own and not any(own & later.parent.contents.differences(later.contents) for later in head.since(target))
