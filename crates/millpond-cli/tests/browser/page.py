"""Uses a page in Chromium: `page.py CHECK FILE`. `tests/cli/page.rs` makes the pages."""

import re
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright


def drag(page, start, end):
    plot = page.locator(".plot").first
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    page.mouse.move(box["x"] + box["width"] * start, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end, box["y"] + 50, steps=3)
    page.mouse.up()


def first_line(page):
    return page.locator("#lines tr").first


def frame(page, name):
    return page.locator(f"#flames button[aria-label*='{name}']")


def mouse(page):
    expect(page.locator("h1")).to_contain_text("keeps growing")
    expect(page.locator(".finding .blamed").first).to_contain_text("static void serve")
    expect(page.locator(".step-label")).to_contain_text(["<b>loading</b>", "serving"])
    expect(page.locator("#processes td.place")).to_contain_text(["program", "└ sleep 1"])

    grown = page.locator("#range button")
    drag(page, 0.05, 0.35)
    expect(grown.first).to_have_text("phases.c:9 in load")
    expect(page.locator("#range")).not_to_contain_text("in serve")
    expect(frame(page, "in load")).to_have_count(1)
    drag(page, 0.95, 0.65)
    expect(grown.first).to_have_text("phases.c:10 in serve")
    expect(frame(page, "in load")).to_have_count(0)
    grown.first.click()
    expect(page.locator(".opened .blamed")).to_contain_text("static void serve")

    page.get_by_role("button", name="Allocated", exact=True).click()
    expect(first_line(page)).to_contain_text("in scratch")
    page.get_by_label("Filter lines").fill("LOAD")
    expect(first_line(page)).to_contain_text("in load")

    page.get_by_label("Churn").check()
    assert frame(page, "in scratch").bounding_box()["width"] > 1000
    page.get_by_label("Peak", exact=True).check()
    page.get_by_label("Search frames").fill("serve")
    expect(page.locator("#flames .found")).to_have_count(1)
    expect(page.locator("#flames-about")).to_contain_text(re.compile(r"finds .*, [678]\d\.\d%"))
    frame(page, "in load").click()
    assert frame(page, "in load").bounding_box()["width"] > 1000
    expect(frame(page, "in serve")).to_have_count(0)


def keyboard(page):
    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        raise AssertionError(f"Tab never reaches {selector}")

    tab_to("#charts")
    for key in ["Home", *["Shift+ArrowRight"] * 15]:
        page.keyboard.press(key)
    expect(page.locator("#range button").first).to_have_text("phases.c:9 in load")
    page.keyboard.press("Escape")
    expect(page.locator("#range button").first).to_have_text("phases.c:10 in serve")

    tab_to("#flames button")
    for key in ["ArrowDown"] * 4 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#frame-about")).to_contain_text("in serve")
    assert page.locator("#flames .caller").count() >= 2
    page.keyboard.press("Escape")
    expect(page.locator("#flames .caller")).to_have_count(0)

    tab_to("#lines button")
    page.keyboard.press("Enter")
    expect(page.locator(".opened")).to_have_count(1)


def themes(page):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.findall(r"\d+", colour)[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.get_by_role("button", name="Light or dark").click()
    assert brightness() > 200


def fragmentation(page):
    expect(page.locator("h1")).to_contain_text("allocator still holds")
    orange = page.evaluate("""() => {
        const canvas = document.querySelector("canvas");
        const column = canvas.getContext("2d").getImageData(1000, 0, 1, canvas.height).data;
        const reds = column.filter((value, at) => at % 4 === 0 && value > 200);
        return reds.length / canvas.height;
    }""")
    assert orange > 0.5, orange
    page.locator("canvas").scroll_into_view_if_needed()
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.8, box["y"] + box["height"] / 2)
    expect(page.locator("#charts")).to_contain_text("pinned by survivors.c:10 in main")


def folding(page):
    page.get_by_label("Churn").check()
    expect(frame(page, "torch …").first).to_be_attached()
    expect(frame(page, "at::native")).to_have_count(0)
    page.get_by_label("Fold frameworks").uncheck()
    expect(frame(page, "at::native").first).to_be_attached()


def markup(page):
    """All that the recording names has this in it."""
    page.locator("#lines button").first.click()
    for part in ["title", ".finding h2", "#changes", "#range", "#flames", ".opened", "#processes"]:
        text = page.locator(part).first.text_content()
        assert "</script><img src=x>" in text and "\x1b" not in text, (part, text)
    assert page.locator("img").count() == 0


def main(checks, file):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium")
        for check in checks.split(","):
            page, problems = browser.new_page(viewport={"width": 1280, "height": 720}), []
            page.on("pageerror", problems.append)
            page.on("console", problems.append)
            page.on("request", problems.append)
            page.goto(Path(file).as_uri())
            globals()[check](page)
            assert len(problems) == 1, f"beside the page's own loading: {problems[1:]}"
            assert page.evaluate("document.documentElement.scrollWidth") <= 1280


main(*sys.argv[1:])
