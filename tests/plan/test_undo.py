from tests.support.plans import refused, sh


def test_undo_removes_one_effect_and_keeps_later_work(api):
    lines = "".join(f"{n}\n" for n in range(10))
    plan = api.run(sh("sed -i 1cfirst f", "top"), sh("sed -i 9clast f", "end"), sh("true", "idle"), files={"f": lines})
    both = plan.files()
    assert plan.undo("top", dry_run=True).changed_paths == [b"app/f"]
    assert plan.files() == both
    assert plan.names(plan.undo("top").kept) == ["end", "idle"]
    assert (plan.standing, plan.files()) == ("execute complete", {"f": lines.replace("8", "last")})
    for name in ("top", "idle"):
        with refused("NOT_UNDOABLE"):
            plan.undo(name)
    plan.undo("undo top")
    assert plan.files() == both

    plan.step(sh("sed -i 1cother f", "rival"))
    before = plan.files(), plan.decisions(), plan.view.attempt
    with refused("UNDO_CONFLICT", 'app/f .*"rival"'):
        plan.undo("top")
    assert (plan.files(), plan.decisions(), plan.view.attempt, plan.standing) == (*before, "execute complete")


def test_an_undo_obeys_the_rules_and_does_not_resume_a_halted_plan(api):
    rule = {"name": "needs-a", "command": "test -e a"}
    plan = api.run(sh("touch a", "a"), sh("touch b", "b"), sh("false"), invariants=[rule])
    with refused("INVARIANT_VIOLATED"):
        plan.undo("a")
    plan.undo("b")
    assert plan.standing == "execute errored"
    assert plan.files() == {"a": ""}
    assert len(plan.steps()) == 3
