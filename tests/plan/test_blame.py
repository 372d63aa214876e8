from tests.support.plans import refused, sh


def test_blame_names_the_decision_that_wrote_each_line(api):
    many = "for n in $(seq 150); do touch a$n; done; "
    steps = sh("sed -i 2cTWO f", "change"), sh(many + "echo four >> f", "add"), sh(r"printf '\0' > blob", "binary")
    plan = api.run(*steps, files={"f": "one\ntwo\nthree\n"})
    first = api.BlameFile(plan_id=plan.id, path=b"app/f", page_size=3)
    rest = api.BlameFile(plan_id=plan.id, path=b"./f", page_token=first.next_page_token)
    assert [(each.number, each.text, each.decision_name) for each in (*first.lines, *rest.lines)] == [
        (1, b"one\n", ""),
        (2, b"TWO\n", "change"),
        (3, b"three\n", ""),
        (4, b"four\n", "add"),
    ]
    for path, reason in ((b"blob", "NOT_TEXT"), (b"app/none", "PATH_NOT_FOUND")):
        with refused(reason):
            api.BlameFile(plan_id=plan.id, path=path)
