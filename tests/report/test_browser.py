import pytest

from tfrec_debias.evaluation.report import render_comparison

OVERFLOWS = """[document.documentElement, ...document.querySelectorAll('.scroll')]
    .some(box => box.scrollWidth > box.clientWidth + 1)"""
CLIPPED_LABELS = """[...document.querySelectorAll('svg text')].filter(text => {
    const [own, chart] = [text, text.ownerSVGElement].map(each => each.getBoundingClientRect());
    return own.left < chart.left - 1 || own.right > chart.right + 1;
}).map(text => text.textContent)"""

# Each segment's name, predicted rate and actual rate start on one line.
SEGMENT_LINES = """[...document.querySelectorAll('.segments tbody tr:has(th)')].map(row => {
    const tops = [...row.cells].slice(0, 3).map(cell => Math.round(cell.getBoundingClientRect().top));
    return new Set(tops).size;
})"""
FIRST_SCREEN = {320: 568, 390: 664, 1366: 650}  # what browsers leave of such screens


@pytest.fixture(scope="module")
def pages(model, hostile_run, comparison, runs, tmp_path_factory):
    """It asks for `runs` too, so that their training does not count against the patience of the browser."""
    path = tmp_path_factory.mktemp("comparison") / "report.html"
    path.write_text(render_comparison(comparison, hostile_run.metrics), "utf-8")
    return {"default": model.path / "report.html", "hostile": hostile_run.path / "report.html", "comparison": path}


@pytest.mark.parametrize(("width", "media"), [(1280, "screen"), (688, "print")], ids=["laptop", "A4"])
@pytest.mark.parametrize("page", ["default", "hostile", "comparison"])
def test_a_page_is_quiet_and_offline_and_fits(pages, browser, page, width, media):
    browser.open(pages[page], width, media)
    assert browser.console == []
    assert browser.requests == [pages[page].as_uri()]
    assert not browser.evaluate(OVERFLOWS)
    assert browser.evaluate(CLIPPED_LABELS) == []


@pytest.mark.parametrize("page", ["default", "hostile", "comparison"])
def test_on_a_phone_in_dark_mode_nothing_overflows_and_the_paper_stays_white(pages, browser, page):
    browser.open(pages[page], 320, scheme="dark")
    assert not browser.evaluate(OVERFLOWS)
    assert browser.evaluate("getComputedStyle(document.documentElement).backgroundColor") == "rgb(255, 255, 255)"
    assert browser.evaluate(CLIPPED_LABELS) == []


@pytest.mark.parametrize("width", FIRST_SCREEN)
@pytest.mark.parametrize("decision", ["ship", "ship with limits", "do not ship"])
def test_the_first_screen_has_the_verdict_and_what_it_is_about(runs, browser, decision, width):
    run = runs[decision]
    browser.open(run.path / "report.html", width)
    assert browser.evaluate("document.querySelector('#verdict h2').innerText") == decision.capitalize()
    assert browser.evaluate("document.querySelector('#facts').getBoundingClientRect().bottom") <= FIRST_SCREEN[width]
    above = browser.evaluate("document.body.innerText").partition("The reasons")[0]
    expected = [run.path.name, run.metrics["setup"]["date"], "from 2024-05-01 to 2024-05-14", "distance_km", "hour"]
    assert [each for each in [*expected, run.metrics["verdict"]["reasons"][0]["summary"]] if each not in above] == []
    assert not browser.evaluate(OVERFLOWS)
    assert browser.evaluate(CLIPPED_LABELS) == []
    assert set(browser.evaluate(SEGMENT_LINES)) == {1}


@pytest.mark.parametrize(
    ("page", "roles"), [("hostile", "label category value number"), ("comparison", "value number")]
)
def test_hostile_names_are_shown_as_text(pages, browser, hostile, page, roles):
    browser.open(pages[page])
    summary = browser.evaluate("document.querySelector('#summary').innerText")
    assert [role for role in roles.split() if hostile[role] not in summary] == []
    assert browser.evaluate("document.querySelectorAll('script, img').length") == 0


def test_the_browser_would_notice_markup(browser, hostile, tmp_path):
    (tmp_path / "page.html").write_text(hostile["category"] + hostile["value"])
    browser.open(tmp_path / "page.html")
    assert browser.console
    assert (tmp_path / "missing.png").as_uri() in browser.requests
