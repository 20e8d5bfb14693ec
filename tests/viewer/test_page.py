"""The viewer's page in Chromium, with immediate and with delayed responses."""

import base64
import io
import shutil
import threading
import time
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
import pytest
import tifffile
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.helpers.moving_disc import (
    FIRST_FRAME,
    LEFT,
    SUBCLIP,
    TOP,
    compute_iou,
    get_disc_center,
    get_disc_result,
    make_disc_mask,
)
from tests.viewer.client import OBJECT_NAME, STORE_NAME, TIMEOUT_SECONDS, read_entries, run_shell_command

pytestmark = pytest.mark.slow

FRAME_COUNT, HEIGHT, WIDTH = make_disc_mask()[SUBCLIP].shape
GRASS = (20, 70)  # also the square of the stored objects


class ViewerPage:
    """A tab that shows `viewer`. Frames and pixels are the source's."""

    def __init__(self, page, viewer):
        self.page = page
        self.viewer = viewer
        page.goto(viewer.url)
        self.wait_until_idle()

    def wait_until_idle(self):
        expect(self.page.locator("#picture")).to_have_attribute("aria-busy", "false")

    def wait_for_timeline(self):
        self.wait_until_idle()
        expect(self.page.locator("#timeline-progress")).to_be_hidden()

    def get_screen_position(self, x, y):
        box = self.page.locator("#picture").bounding_box()
        return box["x"] + (x - LEFT + 0.5) * box["width"] / WIDTH, box["y"] + (y - TOP + 0.5) * box["height"] / HEIGHT

    def click_pixel(self, x, y, modifier=None):
        if modifier:
            self.page.keyboard.down(modifier)
        self.page.mouse.click(*self.get_screen_position(x, y))
        if modifier:
            self.page.keyboard.up(modifier)

    def drag_pointer(self, start, end, button="left"):
        self.page.mouse.move(*start)
        self.page.mouse.down(button=button)
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up(button=button)

    def click_ruler(self, frame):
        box = self.page.locator("#ruler").bounding_box()
        self.page.mouse.click(box["x"] + (frame - FIRST_FRAME + 0.5) * box["width"] / FRAME_COUNT, box["y"] + 20)

    def seek_frame(self, frame):
        self.click_ruler(frame)
        self.expect_frame(frame)

    def expect_frame(self, frame):
        expect(self.page.locator("#time")).to_contain_text(f"frame {frame} ")

    def expect_names(self, names):
        expect(self.page.locator("#object-list .name")).to_have_text(names)

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def rename_selection(self, name):
        self.wait_until_idle()
        self.page.fill("#name", name)
        self.press_keys("Enter")

    def get_outline_mask(self, object_id):
        # One script finds and tests the path, since a redraw replaces it.
        script = f"""() => {{
            const path = document.querySelector("#outlines [data-id='{object_id}']");
            return Array.from({{length: {HEIGHT * WIDTH}}}, (_, i) =>
                path.isPointInFill(new DOMPoint(i % {WIDTH} + 0.5, Math.floor(i / {WIDTH}) + 0.5)));
        }}"""
        return np.reshape(self.page.evaluate(script), (HEIGHT, WIDTH))

    def find_drawn_frame(self):
        """Return the frame whose disc is in the canvas's pixels."""
        url = self.page.locator("#image").evaluate("(canvas) => canvas.toDataURL()")
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))).astype(int)
        is_red = pixels[..., 0] > pixels[..., 2] + 80
        return FIRST_FRAME + int(np.argmax([compute_iou(is_red, mask) for mask in make_disc_mask()[SUBCLIP]]))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Return a function that opens a viewer in a new tab. No tab may raise an error or request another site."""
    requests = defaultdict(list)
    errors = []
    permissions = ["clipboard-read", "clipboard-write"]
    with browser.new_context(viewport={"width": 900, "height": 640}, permissions=permissions) as context:
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)

        def open_tab(viewer):
            page = context.new_page()
            page.on("request", lambda request: requests[viewer.url].append(request.url))
            page.on("pageerror", lambda error: errors.append(error))
            return ViewerPage(page, viewer)

        yield open_tab
    assert not errors
    assert all(url.startswith((root, "data:")) for root, urls in requests.items() for url in urls)


@contextmanager
def hold_responses(viewer, method, name):
    """Delay the responses to the requests that arrive within the block until it ends."""
    handler = viewer.routes.handlers[method, name]
    is_released = threading.Event()

    def handle_and_wait(message):
        response = handler(message)
        is_released.wait(TIMEOUT_SECONDS)
        return response

    viewer.routes.handlers[method, name] = handle_and_wait
    try:
        yield
    finally:
        viewer.routes.handlers[method, name] = handler
        is_released.set()


def delay_responses(viewer, max_seconds):
    """Delay each response by a random time, so that responses arrive out of order."""
    rng = np.random.default_rng(0)

    def add_delay(handler):
        return lambda message: (handler(message), time.sleep(rng.uniform(0, max_seconds)))[0]

    viewer.routes.handlers = {key: add_delay(handler) for key, handler in viewer.routes.handlers.items()}


@pytest.mark.parametrize("max_delay", [0, 0.3])
def test_page_command_and_export_give_the_displayed_masks(open_page, start_viewer, store, run_command, max_delay):
    viewer = start_viewer(store)
    delay_responses(viewer, max_delay)
    tab = open_page(viewer)
    page = tab.page
    expect(page.locator("#title")).to_have_text(STORE_NAME)
    tab.seek_frame(9)
    tab.click_pixel(*get_disc_center(9))
    tab.rename_selection(OBJECT_NAME)
    tab.press_keys("n")
    tab.drag_pointer(tab.get_screen_position(9.7, 61.7), tab.get_screen_position(59.7, 73.7))
    tab.wait_until_idle()
    excluded_point = (np.argwhere(tab.get_outline_mask(2))[0, ::-1] + (LEFT, TOP)).tolist()
    tab.click_pixel(*excluded_point, "Alt")
    tab.expect_names([OBJECT_NAME, "object"])
    tab.seek_frame(14)
    tab.wait_until_idle()
    expect(page.locator(".tag")).to_contain_text([OBJECT_NAME])
    assert read_entries(viewer) == [
        {"id": 1, "name": OBJECT_NAME, "frame": 9, "points": [list(get_disc_center(9))]},
        {"id": 2, "name": "object", "frame": 9, "box": [10, 62, 50, 12]},
        {"id": 2, "name": "object", "frame": 9, "exclude": [excluded_point]},
    ]
    displayed_mask = tab.get_outline_mask(1)

    tab.press_keys("e")
    page.select_option("#export-format", "tiff")
    page.fill("#export-name", "out $x.tif")
    page.click("#copy")
    command = page.evaluate("navigator.clipboard.readText()")
    page.click("#start-export")
    expect(page.locator("#export-status")).to_contain_text("Wrote")
    path = store.parent / "out $x.tif"
    exported = tifffile.imread(path)
    path.unlink()
    run_shell_command(run_command, command)
    np.testing.assert_array_equal(tifffile.imread(path), exported)
    np.testing.assert_array_equal(exported[14 - FIRST_FRAME] == 1, displayed_mask)
    assert compute_iou(exported == 1, make_disc_mask()[SUBCLIP]) > 0.8


def test_work_survives_reload_and_restart_and_appears_in_other_tabs(open_page, start_viewer, store):
    viewer = start_viewer(store)
    tab = open_page(viewer)
    other_tab = open_page(viewer)
    tab.click_pixel(*get_disc_center(FIRST_FRAME))
    tab.rename_selection("disc")
    other_tab.expect_names(["disc"])
    other_tab.click_pixel(*GRASS)
    tab.expect_names(["disc", "object"])
    tab.page.reload()
    tab.expect_names(["disc", "object"])
    tab.press_keys("Control+z", "Control+z")
    tab.expect_names(["object"])
    tab.page.click("#redo")
    tab.expect_names(["disc"])
    viewer.close()
    expect(tab.page.locator("#notice")).to_contain_text("has stopped")
    open_page(start_viewer(store)).expect_names(["disc"])


def test_sam_stays_off_after_reload(open_page, start_viewer, store, monkeypatch):
    monkeypatch.setattr("streamseg.viewer.routes.find_missing_package", lambda: None)
    page = open_page(start_viewer(store)).page
    page.click("#sam")
    page.reload()
    expect(page.locator("#sam")).to_have_attribute("aria-pressed", "false")


def test_stored_objects_are_merged_split_renamed_and_deleted(open_page, start_viewer, object_store):
    tab = open_page(start_viewer(object_store))
    tab.wait_for_timeline()
    tab.click_pixel(90, 10)  # the background
    tab.click_pixel(*get_disc_center(FIRST_FRAME))
    tab.page.click("#object-list [data-id='2'] .name", modifiers=["Control"])
    tab.page.click("#merge")
    tab.rename_selection("disc")
    tab.seek_frame(16)
    tab.press_keys("s")
    tab.click_pixel(*GRASS)
    tab.press_keys("Shift+Backspace", "Delete")
    tab.expect_names(["disc", "disc"])
    tab.wait_until_idle()
    assert read_entries(tab.viewer)[1:] == [
        {"id": 2, "new_id": 1},
        {"id": 1, "name": "disc"},
        {"id": 1, "frame": 16, "new_id": 4},
        {"id": 4, "name": "disc"},
        {"id": 3, "frame": 16, "new_id": 0},
        {"id": 3, "new_id": 0},
    ]
    np.testing.assert_array_equal(tab.get_outline_mask(4), make_disc_mask()[SUBCLIP][16 - FIRST_FRAME])


def test_clicks_before_a_delayed_response_keep_their_objects(open_page, start_viewer, store):
    tab = open_page(start_viewer(store))
    with hold_responses(tab.viewer, "POST", "edit"):
        tab.click_pixel(*get_disc_center(FIRST_FRAME))
        tab.click_pixel(*get_disc_center(FIRST_FRAME), "Shift")
        tab.press_keys("n")
        tab.click_pixel(*GRASS)
        expect(tab.page.locator(".point.pending")).to_have_count(3)
    tab.wait_until_idle()
    assert [entry["id"] for entry in read_entries(tab.viewer)] == [1, 1, 2]


def test_name_typed_before_a_delayed_response_triggers_no_shortcuts(open_page, start_viewer, store):
    tab = open_page(start_viewer(store))
    with hold_responses(tab.viewer, "POST", "edit"):
        tab.click_pixel(*get_disc_center(FIRST_FRAME))
        tab.press_keys("r", *"discs", "Backspace", "Enter")
    tab.wait_until_idle()
    assert [entry["name"] for entry in read_entries(tab.viewer)] == ["disc"]


@pytest.mark.parametrize("is_playing", [False, True])
def test_click_uses_the_displayed_frame_while_another_loads(open_page, start_viewer, store, is_playing):
    tab = open_page(start_viewer(store))
    tab.seek_frame(5)
    with hold_responses(tab.viewer, "GET", "image"):
        tab.press_keys(" ") if is_playing else tab.click_ruler(20)
        expect(tab.page.locator("#ruler")).not_to_have_attribute("aria-valuenow", "5")
        assert tab.find_drawn_frame() == 5
        tab.click_pixel(*get_disc_center(5))
    tab.wait_for_timeline()
    assert [entry["frame"] for entry in read_entries(tab.viewer)] == [5]
    assert tab.find_drawn_frame() == 5


def test_delayed_outlines_are_never_drawn_on_another_frame(open_page, start_viewer, object_store):
    tab = open_page(start_viewer(object_store))
    with hold_responses(tab.viewer, "GET", "outlines"):
        tab.seek_frame(6)
        tab.seek_frame(16)
        expect(tab.page.locator("#outlines path")).to_have_count(0)
    tab.wait_until_idle()
    np.testing.assert_array_equal(tab.get_outline_mask(2), make_disc_mask()[SUBCLIP][16 - FIRST_FRAME])


def test_copy_never_gives_the_previous_command(open_page, start_viewer, object_store):
    tab = open_page(start_viewer(object_store))
    page = tab.page
    tab.press_keys("e")
    expect(page.locator("#command")).to_contain_text("--format png")
    with hold_responses(tab.viewer, "POST", "export-plan"):
        page.select_option("#export-format", "csv")
        assert page.is_disabled("#copy") and page.is_disabled("#start-export") and not page.inner_text("#command")
    delay_responses(tab.viewer, 0.3)
    for format in ("tiff", "zarr", "coco"):
        page.select_option("#export-format", format)
    page.click("#copy")
    assert page.evaluate("navigator.clipboard.readText()").endswith("--format coco")


def test_commands_that_cannot_run_are_not_offered(open_page, start_viewer, store, run_command):
    tab = open_page(start_viewer(store))
    page = tab.page
    cutout_option = page.locator("#export-format [value=cutout]")
    tab.press_keys("e")
    expect(page.locator("#export-problem")).to_contain_text("no objects")
    assert page.is_disabled("#copy") and page.is_disabled("#start-export")
    page.click("#close-export")
    page.click("#regions-mode")
    page.locator("#level").fill("0")
    tab.press_keys("e")
    expect(cutout_option).to_contain_text("needs a selection")
    expect(cutout_option).to_be_disabled()
    page.click("#close-export")
    with hold_responses(tab.viewer, "GET", "toggled-regions"):
        tab.click_pixel(*GRASS)
        tab.press_keys("e")
    region = get_disc_result().cut(0)[0, GRASS[1] - TOP, GRASS[0] - LEFT]
    expect(page.locator("#command")).to_contain_text(f"--ids 0:{region}")
    expect(cutout_option).to_be_enabled()
    run_shell_command(run_command, page.inner_text("#command"))


def test_keys_work_after_menus_buttons_and_the_dialog(open_page, start_viewer, store):
    tab = open_page(start_viewer(store))
    page = tab.page
    page.click("#regions-mode")
    page.focus("#style")
    page.select_option("#style", "boundaries")
    tab.press_keys("ArrowRight", "ArrowDown")
    tab.expect_frame(FIRST_FRAME + 1)
    expect(page.locator("#region-count")).to_contain_text(f"level {get_disc_result().default_level - 1} ")
    assert page.input_value("#style") == "boundaries"
    page.click("#open-export")
    page.focus("#export-format")
    page.select_option("#export-format", "csv")
    tab.press_keys("Escape", "ArrowRight")
    tab.expect_frame(FIRST_FRAME + 2)
    page.click("#pan")
    tab.press_keys(" ")
    expect(page.locator("#time")).to_contain_text(f"frame {FIRST_FRAME + FRAME_COUNT - 1} ")
    expect(page.locator("#pan")).to_have_attribute("aria-pressed", "true")


def test_narrow_window_shows_every_control(open_page, start_viewer, store):
    tab = open_page(start_viewer(store))
    page = tab.page
    page.set_viewport_size({"width": 320, "height": 640})
    script = """(root) => [...root.querySelectorAll("button, select, input, #ruler, #stage")].filter((element) => {
        const { left, right, bottom, width } = element.getBoundingClientRect();
        return element.checkVisibility() && (left < 0 || right > innerWidth || bottom > innerHeight || width < 12);
    }).map((element) => element.id)"""
    for button in ("#objects-mode", "#regions-mode", "#open-export"):
        page.click(button)
        assert page.locator("body").evaluate(script) == []
    expect(page.locator("#command")).to_contain_text("streamseg")
    assert page.locator("dialog").evaluate(script) == []


def test_zoom_keeps_the_pixel_under_the_pointer_and_pan_follows_it(open_page, start_viewer, store):
    tab = open_page(start_viewer(store))
    center = get_disc_center(9)
    tab.seek_frame(9)
    position = np.round(tab.get_screen_position(*center))
    tab.page.mouse.move(*position)
    tab.page.mouse.wheel(0, -700)
    tab.page.wait_for_function("() => document.getElementById('picture').clientWidth > innerWidth")
    zoomed_position = np.array(tab.get_screen_position(*center))
    np.testing.assert_allclose(zoomed_position, position, atol=3)
    tab.drag_pointer(position, position + np.array([60, -30]), "right")
    np.testing.assert_allclose(tab.get_screen_position(*center) - zoomed_position, (60, -30), atol=1)
    tab.click_pixel(*center)
    tab.wait_until_idle()
    assert read_entries(tab.viewer) == [{"id": 1, "name": "object", "frame": 9, "points": [list(center)]}]
