"""The page's main paths, in a real browser, against the real command. A video file is the camera."""

import base64
import io
import json
import shlex
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
import scenes
from clips import plain, until, write_video
from conftest import unavailable
from PIL import Image
from playwright.sync_api import expect
from pupils import (
    boxes_read_by_train,
    contents_of,
    loose_photos,
    paint,
    saved_labels,
    saved_rows,
    sorted_photos,
)

from benchmarks.browser import chromium, teaching
from elastic_keras import ElasticError, cli
from elastic_keras.recipes.options import Options
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import Settings

SIDE = 64
PATIENCE_MS = 180_000  # it only ends a test that would hang
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with ExitStack() as stack:
        try:
            yield stack.enter_context(chromium())
        except ElasticError as error:
            unavailable(str(error))


@pytest.fixture
def start(hub):
    """A function that starts teach, with a backbone that is stored already."""
    hub("mobilenetv3_large")
    Pretrained.open(Settings(model="mobilenetv3_large", input_size=SIDE)).network(["a", "b"], Options())
    with ExitStack() as stack:
        yield lambda folder, *flags: stack.enter_context(
            teaching(folder, *flags, *([] if "--model" in flags else ["--input_size", SIDE]))
        )


@pytest.fixture
def visit(browser):
    """A function that opens a tab. No tab may have an error, break the page's policy, or ask another host."""
    complaints = []

    def opened(server, device=DESKTOP):
        page = stack.enter_context(browser.new_page(**device))
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda line: "Content Security" in line.text and complaints.append(line.text))
        page.on("request", lambda r: r.url.startswith((server.address, "data:")) or complaints.append(r.url))
        page.goto(server.address)
        return page

    with ExitStack() as stack:
        yield opened
    assert not complaints


def button(page, name, within="body"):
    return page.locator(within).get_by_role("button", name=name, exact=True)


def add_class(page, name):
    page.get_by_label("New class").fill(name)
    page.keyboard.press("Enter")
    expect(button(page, f"Change {name}")).to_be_attached()


def tile(page, number):
    return page.locator(f".tile[title='IMG_{number:04}.png']")


def asked(page, tab):
    return page.locator(f"#{tab} .frame img").first


def test_from_nothing_with_a_camera_to_an_export_that_watch_runs(start, visit, capsys):
    frames = [plain("r").copy() for _ in range(20)]
    for frame in frames:
        frame[:, 32:] = plain("b")[:, 32:]  # which the crop leaves out
    clip = write_video("clip.mp4", frames).resolve()
    folder = Path("new").resolve()
    server = start(folder, "--source", clip, "--crop", "0,0,0.5,1")
    page = visit(server)
    expect(page.get_by_text("Start with a few photos")).to_be_visible()
    expect(button(page, "Export")).to_be_disabled()
    add_class(page, "red")
    add_class(page, "blue")

    button(page, "Capture red").hover()
    page.mouse.down()
    expect(page.locator(".tile").nth(2)).to_be_visible()
    page.mouse.up()
    for colour in ("red", "blue"):
        page.locator("#class-list .view", has_text=colour).click()
        page.locator("#files").set_input_files([paint(Path(f"{colour}{n}.png"), colour) for n in range(8)])
        expect(page.get_by_title(f"unsorted/{colour}7.png")).to_be_visible()
    expect(page.locator("#live-reply .bar").first).to_contain_text("red")
    expect(page.locator("#score strong")).to_have_text("100%")
    groups = {row["group"] for path, row in saved_rows(folder).items() if "camera" in path}
    assert len(groups) == 1 and "" not in groups
    assert not any("tensorflow" in each.path for each in psutil.Process(server.process.pid).memory_maps())

    button(page, "Train longer").click()
    expect(page.locator("#activity")).to_contain_text("of 5:00")
    expect(page.get_by_role("progressbar")).to_be_visible()
    button(page, "Stop").click()
    expect(page.locator("#activity")).to_contain_text("Stopped")
    assert not psutil.Process(server.process.pid).children()

    button(page, "Export").click()
    expect(page.locator("#runs code, #activity.error")).to_contain_text(f"--source {clip}")
    with page.expect_download() as download:
        page.get_by_role("link", name="model.tflite").click()
    words = shlex.split(page.locator("#runs code").inner_text())
    assert download.value.path().read_bytes() == Path(words[2]).read_bytes()
    assert (
        "Content-Security-Policy"
        in page.request.get(page.get_by_role("link", name="Report").evaluate("a => a.href")).text()
    )
    assert json.loads(Path(words[2]).with_name("model.about.json").read_text())["crop"] == [0, 0, 0.5, 1]
    cli.main([*words[1:], "--format", "json"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["top"][0]["class"] == "red"


def test_unsorted_photos_by_mouse_and_keyboard_in_two_tabs_and_through_a_kill(start, visit):
    folder = loose_photos(Path("photos"), 60)
    before = contents_of(folder)
    server = start(folder)
    page = visit(server)
    odd = "<img src=x onerror=alert(1)>"
    add_class(page, "red")
    add_class(page, odd)
    for number in (0, 2, 4):
        tile(page, number).click()
    button(page, "red", "#selection").click()
    expect(tile(page, 4)).to_have_text("red")
    tile(page, 5).click()
    tile(page, 7).click(modifiers=["Shift"])
    page.keyboard.press("2")
    expect(tile(page, 6)).to_have_text(odd)
    page.keyboard.press("Control+z")
    expect(tile(page, 6)).to_have_text("")
    assert len(saved_labels(folder)) == 3
    # The cursor is on photo 8, and each label moves it on.
    for key in ["ArrowRight", "2", "1", "2", "1", "2"]:
        page.keyboard.press(key)
    expect(tile(page, 13)).to_have_text(odd)
    expect(tile(page, 14)).to_have_text("red?")
    expect(tile(page, 15)).to_have_text(f"{odd}?")

    other = visit(server)
    tile(other, 13).click()
    tile(other, 20).click()
    other.keyboard.press("1")
    expect(tile(page, 20)).to_have_text("red")
    button(page, "Undo").click()
    expect(page.get_by_role("alert")).to_contain_text("Another tab")
    assert saved_labels(folder)["IMG_0013.png"] == "red"

    button(page, f"Change {odd}").click()
    page.get_by_label("Name", exact=True).fill("blue")
    button(page, "Rename").click()
    expect(tile(other, 9)).to_have_text("blue")
    button(page, "Change blue").click()
    button(page, "Merge into").click()
    expect(tile(page, 9)).to_have_text("red")
    button(page, "Change red").click()
    button(page, "Remove class").click()
    expect(tile(page, 9)).to_have_text("")
    page.keyboard.press("u")
    page.keyboard.press("u")
    expect(tile(page, 9)).to_have_text("blue")

    server.process.kill()
    expect(page.locator("#status")).to_contain_text("cannot be reached")
    again = visit(start(folder))
    expect(tile(again, 15)).to_contain_text("?")
    expect(again.locator(".chip:not(.guess)")).to_have_count(9)
    assert contents_of(folder) == before


def test_label_next_and_check_these_on_a_phone(start, visit):
    folder = sorted_photos(Path("photos"), 12)
    paint(folder / "red" / "mistake.png", "blue")
    loose_photos(folder / "unsorted", 600)
    page = visit(start(folder), PHONE)
    expect(page.locator("#short-score")).to_have_text("96%")
    assert page.locator(".tile").count() < 60
    page.locator("#scroller").evaluate("(scroller) => { scroller.scrollTop = scroller.scrollHeight; }")
    expect(page.get_by_title("red/red11.png")).to_be_in_viewport()

    page.get_by_role("button", name="Check these").tap()
    expect(asked(page, "check")).to_have_attribute("alt", "red/mistake.png")
    button(page, "Change to blue").tap()
    expect(page.get_by_text("Nothing to check")).to_be_visible()
    assert saved_labels(folder)["red/mistake.png"] == "blue"

    expect(page.locator("#status")).to_be_empty()
    button(page, "Label next").tap()
    names = []
    for answer in [
        button(page, "Accept").tap,
        lambda: page.keyboard.press("Enter"),
        button(page, "Skip").tap,
    ]:
        names.append(asked(page, "next").get_attribute("alt"))
        page.locator("#next .frame").tap()
        answer()
        expect(asked(page, "next")).not_to_have_attribute("alt", names[-1])
    rows = [saved_rows(folder)[name] for name in names]
    assert [row["label"] for row in rows] == [*(["red", "blue"][int(name[-5]) % 2] for name in names[:2]), ""]
    assert {row["origin"] for row in rows[:2]} == {"drawn", "chosen"} and rows[2]["mark"] == "skipped"
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_dropped_files_are_added_and_a_bad_one_is_named(start, visit):
    page = visit(start(Path("new")))
    expect(page.get_by_text("Start with a few photos")).to_be_visible()
    drop = """(bytes) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([new Uint8Array(bytes)], "photo.png"));
      dataTransfer.items.add(new File(["words"], "notes.txt"));
      document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    page.evaluate(drop, list(paint(Path("photo.png"), "red").read_bytes()))
    expect(page.get_by_role("alert")).to_contain_text("Added 1 photo. 'notes.txt' was not added")
    page.get_by_title("unsorted/photo.png").dblclick()
    expect(page.get_by_role("dialog")).to_contain_text("unsorted/photo.png")
    page.keyboard.press("Escape")
    dragged = {
        "items": [],
        "files": [str(sorted_photos(Path("sorted"), 1).resolve())],
        "dragOperationsMask": 1,
    }
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 500, "y": 400, "data": dragged})
    expect(page.get_by_role("alert")).to_contain_text("copy their folders into 'new'")
    paint(Path("new/later.png"), "blue")
    until(lambda: page.get_by_title("later.png").count())


def test_good_parts_give_an_inspection_model_with_a_heat_map(start, visit):
    folder = loose_photos(Path("parts"), 26, ["green"])
    for number in range(20, 26):
        with Image.open(folder / f"IMG_{number:04}.png") as part:
            part.paste("white", (34, 2, 46, 14))
            part.save(part.filename)
    page = visit(start(folder))
    button(page, "Find faults").click()
    expect(page.locator("#score")).to_contain_text("Label at least 3 good parts")
    tile(page, 0).click()
    tile(page, 18).click(modifiers=["Shift"])
    button(page, "good", "#selection").click()
    expect(tile(page, 25)).to_have_text("fault?")
    expect(tile(page, 19)).to_have_text("good?")

    tile(page, 25).dblclick()
    expect(page.locator("#viewer-reply")).to_contain_text("Fault")
    content = base64.b64decode(page.locator("#viewer-overlay").get_attribute("src").partition(",")[2])
    drawn = np.asarray(Image.open(io.BytesIO(content)), float)
    warmth = drawn[..., 0] - drawn[..., 2]  # which neither white nor green has
    assert warmth.shape == (48, 48) and warmth[:16, 32:].mean() > 50 + warmth[32:, :16].mean()
    button(page, "Close", "#viewer").click()
    tile(page, 20).click()
    tile(page, 25).click(modifiers=["Shift"])
    button(page, "fault", "#selection").click()
    expect(page.locator("#score .figure")).to_have_text("100% of faults found")

    cli.main(["train", "--dataset", str(folder), "--out", "run"])
    result = Run.open("run").result
    assert (result.task, result.normal, result.settings["input_size"]) == ("anomaly", "good", SIDE)
    again = visit(start(loose_photos(Path("later"), 2, ["green", "red"]), "--model", "run"))
    expect(tile(again, 0)).to_have_text("good?")
    expect(tile(again, 1)).to_have_text("fault?")


def drag(page, start, end):
    """Between two places in the pixels of a scene. On a phone, with a finger."""
    sheet = page.locator(".sheet:visible").bounding_box()
    places = [
        (sheet["x"] + x * sheet["width"] / 96, sheet["y"] + y * sheet["height"] / 64) for x, y in (start, end)
    ]
    if page.viewport_size == PHONE["viewport"]:
        session = page.context.new_cdp_session(page)
        for kind, touches in ("touchStart", places[:1]), ("touchMove", places[1:]), ("touchEnd", []):
            points = [{"x": x, "y": y} for x, y in touches]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            page.wait_for_timeout(100)  # or it would be a fling, which the next tap only stops
        return
    page.mouse.move(*places[0])
    page.mouse.down()
    page.mouse.move(*places[1])
    page.mouse.up()


def test_boxes_from_nothing_by_mouse_keys_and_finger_and_then_from_their_run(start, visit):
    images, objects = scenes.scenes(24, 0)
    known = scenes.write("known", train=(images[:20], objects[:20]))
    cli.main(
        ["train", "--dataset", known, "--input_size", str(SIDE), "--out", "run"]
    )  # which stores the backbone
    folder = Path("new")
    folder.mkdir()
    for number, pixels in enumerate(images[20:], 20):
        Image.fromarray(pixels).save(folder / f"IMG_{number:04}.png")
    server = start(folder)
    page = visit(server)
    odd = "<b>tile</b>"
    button(page, "Find objects").click()
    add_class(page, "bar")
    add_class(page, odd)
    shown = page.locator(".box:visible")

    tile(page, 20).dblclick()
    expect(button(page, "No objects", "#drawing")).to_be_enabled()
    drag(page, (40, 30), (10, 10))
    drag(page, (20, 20), (20, 20))
    drag(page, (20, 20), (26, 24))
    drag(page, (46, 34), (56, 44))  # by its corner
    # Undoing goes back through earlier states, so each is awaited, or the way there would pass for the end.
    changing = f"changing a box to {odd}"
    for key, last_change in [
        ("2", changing),
        ("+", "drawing a box"),
        ("ArrowLeft", "moving a box"),
        ("Delete", "deleting a box"),
        ("Control+z", "moving a box"),
        ("Control+z", "drawing a box"),
        ("Control+z", changing),
    ]:
        page.keyboard.press(key)
        expect(button(page, "Undo", "#drawing")).to_have_attribute("title", f"Undo: {last_change} (Ctrl+Z)")
    expect(shown).to_have_count(1)
    server.process.kill()
    server = start(folder)
    page = visit(server)
    expect(tile(page, 20)).to_have_text("Unfinished")
    button(page, "Label next").click()
    button(page, "Done").click()
    expect(asked(page, "next")).not_to_have_attribute("alt", "IMG_0020.png")
    [(name, *edges)] = boxes_read_by_train(folder)["IMG_0020.png"]
    assert name == odd and np.multiply(edges, [96, 64] * 2) == pytest.approx([16, 14, 56, 44], abs=0.5)

    phone = visit(server, PHONE)
    for number in (20, 21):
        tile(phone, number).tap()
        button(phone, "Open").tap()
        expect(phone.locator("#drawing .primary")).to_be_enabled()
        if number == 20:
            button(phone, "Clear").tap()
        for name, *box in objects[number]:
            button(phone, name.replace("tile", odd), "#drawing").tap()
            expect(phone.locator("#drawing [aria-pressed]")).to_contain_text(name)
            drag(phone, box[:2], box[2:])
        button(phone, "Done").tap()
    expect(page.locator("#next .box.guess").first).to_be_visible()
    page.keyboard.press("Control+z")
    expect(page.get_by_role("alert")).to_contain_text("Another tab")
    assert [len(found) for found in boxes_read_by_train(folder).values()] == [
        len(objects[20]),
        len(objects[21]),
    ]

    Path("later").mkdir()
    Image.fromarray(images[22]).save("later/IMG_0022.png")
    clip = write_video("clip.mp4", [images[22]] * 5).resolve()
    page = visit(start(Path("later"), "--model", "run", "--source", clip))
    expect(page.locator("#camera .outlines path")).to_have_count(len(objects[22]))
    expect(page.locator("#live-reply .bar").first).to_have_text(
        f"bar{[o[0] for o in objects[22]].count('bar')}"
    )
    button(page, "Label next").click()
    expect(page.locator("#next .box.guess")).to_have_count(len(objects[22]))
    page.keyboard.press("Enter")
    expect(page.get_by_text("All done")).to_be_visible()
    assert [name for name, *_ in boxes_read_by_train("later")["IMG_0022.png"]] == sorted(
        o[0] for o in objects[22]
    )
