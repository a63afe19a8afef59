import atexit
import gc
import os
import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Each worker has one core.

# Most of the suite's time goes on imports, in hundreds of processes.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(100_000)
atexit.register(gc.freeze)

# These start first, so that the workers end together, on short groups.
LONGEST = [
    *("test_triage_command", "test_one_cache"),  # Each builds its folder's workspace.
    *("test_installed", "test_manual", "test_nothing_is_lost", "test_upgrade"),
]
BY_FILE = ("live", "pipeline")  # The workers share their costly fixtures, through `once`.


def pytest_xdist_auto_num_workers(config):
    """No workers when files are named: each would spend seconds on imports."""
    return 0 if config.args_source is pytest.Config.ArgsSource.ARGS else None


def pytest_make_parametrize_id(val, argname):
    """Workers must name a test alike, and an archive's bytes hold the time of its making."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A worker takes a whole folder, so that its fixtures are built once, or else a whole file."""

    def group(item):
        folder = item.path.parent.name
        return item.path.stem if folder in BY_FILE else folder

    def turn(item):
        if group(item) in LONGEST:
            return LONGEST.index(group(item))
        return len(LONGEST) + (item.path.parent.name not in BY_FILE)

    items.sort(key=turn)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """A folder that the first worker to need it fills, and that all workers then use."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def build(name, fill):
        folder, done = common / name, common / f"{name}.done"
        with FileLock(common / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return build


@pytest.fixture(scope="session")
def shared():
    """The folder of real data (cifar100/, imagenet_photos/, nih/, openi/), which isn't in git."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("CALIBRANT_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("no real data: set CALIBRANT_TEST_DATA to its folder")
    return folder


@pytest.fixture
def open_page():
    """Open a file or a loopback URL in Chromium. The test fails on errors or other fetches."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    faults = []

    def open_(target):
        served = str(target).startswith("http://127.0.0.1:")
        url = target if served else Path(target).resolve().as_uri()
        own = "/".join(url.split("/")[:3]) + "/" if served else url

        def on_request(route):
            if route.request.url.startswith((own, "data:")):
                return route.continue_()
            faults.append(f"fetched {route.request.url}")
            return route.abort()

        page = browser.new_page(offline=not served)
        page.set_default_timeout(120_000)
        page.route("**/*", on_request)
        if not served:  # Prefect's UI has errors of its own.
            page.on("console", lambda line: line.type == "error" and faults.append(line.text))
            page.on("pageerror", faults.append)
        page.goto(url)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield open_
        browser.close()
    assert not faults


# The first words of whatever is cut off or sticks out. On a screen, a box may scroll instead.
_OUT_OF_SIGHT = """scrolls => {
    const lost = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const parts = [...document.images];
    while (walker.nextNode()) if (walker.currentNode.data.trim()) parts.push(walker.currentNode);
    for (const part of parts) {
        const range = document.createRange();
        range.selectNode(part);
        const box = range.getBoundingClientRect();
        let edge = document.documentElement.clientWidth;
        for (let around = part.parentElement; around; around = around.parentElement) {
            const overflow = getComputedStyle(around).overflowX;
            if (overflow == "visible") continue;
            const reachable = scrolls && ["auto", "scroll"].includes(overflow);
            edge = reachable ? Infinity : Math.min(edge, around.getBoundingClientRect().right);
            break;
        }
        if (box.right > edge + 1 || box.left < -1) lost.push((part.data ?? part.alt).slice(0, 40));
    }
    return lost;
}"""


@pytest.fixture
def fits(open_page):
    """Open a page, and assert that it prints whole on A4 and reads in a 360-pixel window."""

    def check(target):
        page = open_page(target)
        usual = page.viewport_size
        # Between margins of 15 mm, A4 is 680 pixels wide.
        for media, width, where in [("print", 680, "on A4"), ("screen", 360, "in a narrow window")]:
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            lost = page.evaluate(_OUT_OF_SIGHT, media == "screen")
            assert not lost, f"cut off {where}: {lost[:5]}"
            assert page.evaluate("document.documentElement.scrollWidth") <= width, f"wide {where}"
        page.set_viewport_size(usual)
        return page

    return check
