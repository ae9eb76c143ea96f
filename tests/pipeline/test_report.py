import json
import shutil

import pytest
from playwright.sync_api import sync_playwright
from squares import write_squares

import tag2box

AWKWARD = ('<b>red</b> & "co"', "{{ 7*7 }} $猫$")
WHOLE_PICTURES = """async () => {
    const sources = [...document.querySelectorAll("image")].map(image => image.href.baseVal);
    await Promise.all(sources.map(source => Object.assign(new Image(), {src: source}).decode()));
    return sources.length;
}"""


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("needs Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def opened(browser, file, width):
    page, requests = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(WHOLE_PICTURES) >= 4
    return page


def test_a_report_from_tags_claims_no_box_accuracy(run):
    text = (run.folder / "report.html").read_text()
    for part in ("Box accuracy is not measured", "This is not box accuracy", "The active set", "Anchors", "class map"):
        assert part in text
    assert [text.count(f"<bdi>{kind}</bdi>") for kind in ("confident", "typical", "doubtful")] == [4, 4, 4]
    assert 'id="mistakes"' not in text
    assert str(run.folder.parent.parent) not in text


def test_eval_adds_the_mistakes_of_its_boxes(tmp_path, run):
    tag2box.eval(run, write_squares(tmp_path / "data", 12, seed=1, shift=30), out=tmp_path / "out")
    counts = json.loads((tmp_path / "out/scores.json").read_text())["mistakes"]["red"]
    assert counts["too much context"] > counts["missed"] / 2 > 0
    text = (tmp_path / "out/report.html").read_text()
    for part in ("Too much context", "Precision against recall", "Tag prediction", "The active set"):
        assert part in text


@pytest.mark.parametrize("width", [360, 1280])
def test_reports_fit_a_browser_without_a_network(tmp_path, browser, run, new_squares, width):
    tag2box.eval(run, new_squares, out=tmp_path)
    for file in (run.folder / "report.html", tmp_path / "report.html"):
        page = opened(browser, file, width)
        page.get_by_role("link", name="blue").click()
        assert page.locator(":target").inner_text().startswith("blue")


def test_names_stay_text(tmp_path, browser, brief):
    data = write_squares(tmp_path / "data", 24, seed=0)
    table = (data / "boxes.csv").read_text().replace(".png", " & 'x' {{1}}.png")
    for old, new in zip(("red", "blue"), AWKWARD, strict=True):
        table = table.replace(old, '"' + new.replace('"', '""') + '"')
    (data / "boxes.csv").write_text(table, encoding="utf-8")
    for file in list(data.glob("*.png")):
        file.rename(file.with_stem(file.stem + " & 'x' {{1}}"))
    done = tag2box.train(data, tmp_path / "run", set=brief | {"hold_out": 0.4})
    page = opened(browser, done.folder / "report.html", 360)
    assert set(AWKWARD) <= set(page.locator("td > bdi").all_inner_texts())
    assert set(AWKWARD) <= set(page.locator("h3 > bdi").all_inner_texts())
    assert all(name.endswith(" & 'x' {{1}}.png") for name in page.locator("figcaption small").all_inner_texts())
    assert page.locator("#boxes").count() == 1
