"""The review page in headless Chromium. `make test-report` installs that, and runs these."""

import re
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from takeback.plan.v1.action_pb2 import Action
from takeback_client import steps
from tests.integrations.plans import HOSTILE_SHOWN, KEEP_LICENCE, eventful_plan, hostile_plan
from tests.support.browser import chromium

# The lowest contrast between any visible text and what is behind it, as WCAG defines it.
LOWEST_CONTRAST = """() => {
  const light = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((n) => n / 255)
      .map((n) => (n <= 0.04045 ? n / 12.92 : ((n + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  return Math.min(...[...document.body.querySelectorAll("*")].filter((each) => each.checkVisibility()).map((each) => {
    const ratio = light(getComputedStyle(each).color) / light(behind(each));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser, cli, tmp_path):
    """Opens a plan's page offline. The test fails if the page asks for anything else, or the browser complains."""
    path = tmp_path / "page.html"
    opened = []

    def open_page(plan, fragment="", **options):
        cli("plan", "report", plan.plan_id, "--output", path)
        page = browser.new_page(offline=True, **options)
        page.complaints = []

        def complain_of_other_loads(request):
            if not request.url.startswith(path.as_uri()):
                page.complaints.append(request.url)

        page.on("request", complain_of_other_loads)
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("pageerror", lambda error: page.complaints.append(error.message))
        page.goto(path.as_uri() + fragment)
        opened.append(page)
        return page

    yield open_page
    for page in opened:
        page.close()
        assert page.complaints == []


@pytest.fixture
def plan(takeback, project):
    return eventful_plan(takeback, project)


def press(page, *keys):
    """Returns the title of the one pane that then shows."""
    for key in keys:
        page.keyboard.press(key)
    return re.sub(r"\s+(succeeded|reverted|superseded).*", "", page.locator("h2:visible").inner_text(), flags=re.S)


def test_choosing_a_decision_shows_its_command_output_diff_and_verdicts(visit, plan):
    page = visit(plan)
    pane = page.locator(".pane:visible")
    pane.get_by_role("link", name="triple").click()
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("triple")
    expect(pane.locator("pre")).to_contain_text(["sed -i", "tripled"])
    expect(pane.locator(".line.add")).to_have_text("return 3 * n")
    expect(pane.locator(".verdicts")).to_contain_text("keep-licence")
    page.reload()
    assert press(page) == "triple"
    page.go_back()
    expect(pane.locator("h2")).to_have_text("Review")
    page.get_by_role("button", name="Fold all").click()
    expect(page.locator(".line:visible")).to_have_count(0)


def test_the_keyboard_reaches_everything(visit, plan):
    page = visit(plan)
    assert press(page, "Tab", "Tab", "Tab", "Enter") == "Profile and rules"
    assert press(page, "Tab", "Enter") == "History"
    assert press(page, "Tab", "Tab", "Tab", "End") == "note"
    assert press(page, "ArrowUp") == "further"
    assert press(page, "ArrowLeft", "ArrowLeft") == "Taken back"
    expect(page.get_by_role("treeitem", name="detour")).to_have_count(0)
    assert press(page, "ArrowDown") == "note"
    assert press(page, "k", "ArrowRight", "ArrowRight") == "detour"
    for key in ("Enter", "Tab"):
        press(page, key)
        expect(page.locator("main")).to_be_focused()
        press(page, "Escape")
        expect(page.get_by_role("treeitem", name="detour")).to_be_focused()
    assert [press(page, "n"), press(page, "n")] == ["note", "relicense"]

    press(page, "/")
    page.keyboard.type("main.py")
    expect(page.get_by_role("treeitem")).to_have_count(1)
    assert press(page, "Enter") == "further"
    assert press(page, "n") == "note"
    expect(page.get_by_role("searchbox")).to_have_value("")
    page.get_by_label("Only flagged").press("Space")
    expect(page.get_by_role("status")).to_have_text("2 found")

    assert press(page, "r") == "Review"
    page.get_by_role("button", name="Copy").press("Enter")
    assert page.evaluate("() => getSelection().toString()").startswith(
        f"takeback plan apply {plan.plan_id} --checkpoint"
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_follows_the_colour_scheme_and_is_legible_in_it(visit, plan, scheme):
    def is_light():
        return int(re.search(r"\d+", page.evaluate("() => getComputedStyle(document.body).backgroundColor"))[0]) > 128

    page = visit(plan, color_scheme=scheme)
    assert is_light() == (scheme == "light")
    for entry in page.locator("nav a").all():
        entry.click()
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5, entry.inner_text()
    page.get_by_role("button", name="Light / dark").click()
    assert is_light() != (scheme == "light")


def test_it_works_without_scripts(visit, plan):
    page = visit(plan, java_script_enabled=False)
    expect(page.locator(".pane:visible")).to_contain_text("Total diff")
    page.get_by_role("treeitem", name="triple 1 change").click()
    expect(page.locator(".pane:visible")).to_contain_text("tripled")


def test_hostile_text_is_shown_as_text_and_fits_a_phone(visit, takeback, project):
    page = visit(hostile_plan(takeback, project), "#<img src=x>", viewport={"width": 390, "height": 800})
    assert press(page) == "Review"
    for entry in page.locator("nav a").all():
        entry.click()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 390
    expect(page.locator(".pane:visible pre").nth(1)).to_have_text(f"{HOSTILE_SHOWN}\\x00")
    assert page.evaluate("() => [window.hit, document.images.length, document.scripts.length]") == [None, 0, 1]


def test_the_filter_finds_every_path_and_word_and_no_part_of_an_id(visit, takeback, project):
    plan = takeback.open_plan(project)
    many = plan.shell("for n in $(seq 150); do touch file-$n.txt; done", name="many")
    plan.shell(f"true {'padding ' * 60} needle", name="long")
    page = visit(plan)
    decision_id = many.decision_id
    for word, found in (
        ("app/file-99.txt", "many"),
        ("needle", "long"),
        (decision_id[-8:], "many"),
        (decision_id, "many"),
    ):
        page.get_by_role("searchbox").fill(word)
        expect(page.get_by_role("treeitem")).to_contain_text([found])
        expect(page.get_by_role("status")).to_have_text("1 found")
    for word in (decision_id[:6], decision_id[12:18], decision_id[-5:]):
        page.get_by_role("searchbox").fill(word)
        expect(page.get_by_role("status")).to_have_text("0 found")


def test_on_a_phone_the_details_get_the_screen_and_back_returns_to_the_place(visit, takeback, project):
    def top_of(locator):
        return round(locator.bounding_box()["y"])

    plan = takeback.open_plan(project, prompt="A long prompt, which would take many lines of a narrow header. " * 3)
    for number in range(25):
        plan.step(steps.write_file(f"file-{number:02}", "line\n" * 10, name=f"step {number}"))
    page = visit(plan, viewport={"width": 390, "height": 700})
    title = page.locator("h2:visible")
    assert top_of(title) < 70

    for link in (
        page.locator("#review").get_by_role("link", name="step 20"),
        page.get_by_role("treeitem", name="step 20"),
    ):
        link.scroll_into_view_if_needed()
        place = top_of(link)
        link.click()
        expect(title).to_contain_text("step 20")
        assert 0 < top_of(title) < 70
        page.go_back()
        expect(title).to_have_text("Review")
        assert top_of(link) == place

    page.evaluate("() => scrollTo(0, 900)")
    button = page.get_by_role("button", name="Decisions").bounding_box()
    page.mouse.click(button["x"] + 5, button["y"] + 5)  # A locator's click would scroll first.
    expect(page.get_by_role("searchbox")).to_be_in_viewport()
    page.go_back()
    page.wait_for_function("() => scrollY === 900")


def test_a_changed_cell_is_marked_in_a_table_that_fits_a_phone(visit, takeback, tmp_path):
    columns = ", ".join(f"'some text' AS column_{number}" for number in range(12))
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute(f"CREATE TABLE items AS SELECT 2 AS price, {columns}")
    takeback.resources.add("db", f"sqlite:///{tmp_path}/shop.db")
    plan = takeback.open_plan(takeback.projects.create("shop", ["db"]).name)
    plan.step(steps.sql("UPDATE items SET price = 3"))
    page = visit(plan, viewport={"width": 390, "height": 700})
    expect(page.locator(".changed:visible")).to_have_text("2 → 3")
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 390
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5


def test_its_policy_refuses_any_other_script_or_load(visit, takeback, project, tmp_path):
    page = visit(takeback.open_plan(project))
    (tmp_path / "extra.js").write_text("window.hit = 1")
    path = tmp_path / "page.html"
    path.write_text(
        path.read_text().replace("<header>", "<script>hit = 1</script><script src=extra.js></script><header>")
    )
    page.reload()
    assert page.evaluate("() => window.hit") is None
    assert len([line for line in page.complaints if "Content Security Policy" in line]) == 2
    page.complaints.clear()


def test_a_key_press_costs_the_same_at_a_thousand_decisions(visit, takeback, project, tmp_path):
    script = [
        steps.write_file(f"part-{n % 50}.py", "".join(f"value_{at} = {n}\n" for at in range(20)), name=f"step {n}")
        for n in range(1, 1001)
    ]
    takeback.actions.create(Action(name="thousand", steps=script, invariants=[KEEP_LICENCE]))
    page = visit(takeback.use_action("thousand", project, automation_profile="trusted"))
    assert press(page, "End") == "step 1000"
    expect(page.locator(".pane:visible")).to_contain_text("value_19 = 1000")
    expect(page.get_by_role("treeitem", selected=True)).to_be_in_viewport()

    page.evaluate("""() => {
      window.touched = 0;
      const everything = { subtree: true, attributes: true, childList: true };
      new MutationObserver((changes) => { touched += changes.length; }).observe(document, everything);
    }""")
    assert press(page, "ArrowUp") == "step 999"
    assert 0 < page.evaluate("() => touched") <= 6
    assert (
        page.evaluate("() => [...document.querySelectorAll('main *')].filter((e) => e.checkVisibility()).length") < 200
    )
    page.get_by_role("searchbox").fill("part-7.py")
    expect(page.get_by_role("status")).to_have_text("20 found")

    print_costs(page, tmp_path / "page.html")


def print_costs(page, path):
    """For the docs. It is the processor time of the page's thread, which other work on the machine disturbs least."""

    def milliseconds_so_far():
        metrics = {each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]}
        return metrics["TaskDuration"] * 1000

    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    page.reload()
    load = milliseconds_so_far()
    for _ in range(20):
        page.keyboard.press("ArrowUp")
        page.evaluate("() => new Promise(requestAnimationFrame)")
    keys = milliseconds_so_far() - load
    print(f"\n{path.stat().st_size / 1e6:.1f} MB, {load:.0f} ms to load, {keys / 20:.0f} ms a key press")
