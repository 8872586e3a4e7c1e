"""The viewer's server, and its page in a real browser."""

import re
import shutil
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from generated import frames_of, job_of, odd_pe, recording_of
from jobs import CHARMLIKE, needs, start_command, start_job, wait_until
from playwright.sync_api import expect, sync_playwright
from programs import LOPSIDED
from prometheus_client.parser import text_string_to_metric_families

from charmlike.viz import commands

expect.set_options(timeout=20_000)
HOSTILE = '</script><img src=x onerror="document.title=1">\n"'


def url_of(job):
    job.wait_for("token=")
    [url] = re.findall(r"http://\S+", job.stdout)
    return url


def get(url, path, **headers):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=20)
    connection.request("GET", path.replace("TOKEN", urlsplit(url).query), headers=headers)
    reply = connection.getresponse()
    answer = reply.status, reply.read().decode()
    connection.close()
    return answer


def recording(folder, pes, ms):
    job = job_of(pes, min(pes, 64))
    frames = list(frames_of(job, ms))
    frames[0].names[5] = HOSTILE
    job.command.append(HOSTILE)
    frames[-1].marks = [{"ms": ms // 2, "pe": 0, "kind": HOSTILE, "facts": {"gain": float("nan")}}]
    (folder / "run").write_bytes(recording_of(job, frames))
    return folder / "run"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with start_command([*CHARMLIKE, "view", recording(tmp_path_factory.mktemp("view"), 4, 3000)]) as viewer:
        yield url_of(viewer)
        assert viewer.stderr == ""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(path, "Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@contextmanager
def opened(browser, url):
    """A page that must raise no error and ask for nothing but the viewer."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith((url.split("?")[0], "data:")) or faults.append(request))
    page.goto(url)
    yield page
    page.close()
    assert faults == []


def pixels(page, canvas):
    return page.locator(canvas).evaluate("canvas => canvas.toDataURL()")


@pytest.mark.parametrize("path", ["/", "/stream", "/metrics", "/stack?pe=0", "/nothing", "/?token=", "/?token=%C3%A9"])
def test_every_path_needs_the_token(served, path):
    assert get(served, path)[0] == 403


def test_host_and_origin_are_checked_and_a_tunnel_passes(served):
    assert served.startswith("http://127.0.0.1:")
    assert get(served, "/?TOKEN", Host="localhost:9999", Origin="http://localhost:9999")[0] == 200
    assert get(served, "/?TOKEN", Host="[::1]:9999")[0] == 200
    assert get(served, "/?TOKEN", Host="localhost.example:80")[0] == 403
    assert get(served, "/stream?TOKEN", Origin="http://127.0.0.1:1")[0] == 403
    assert get(served, "/stack?TOKEN&pe=4")[0] == 400


def test_metrics(served):
    status, text = get(served, "/metrics", Authorization="Bearer " + served.split("=")[1])
    samples = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert status == 200
    assert sum(sample.value for sample in samples["charmlike_seconds"]) == pytest.approx(4 * 3)
    assert {sample.labels["method"]: sample.value for sample in samples["charmlike_calls"]}[HOSTILE] == 4 * 3000


def test_zoom_scrub_hover_and_theme(browser, served):
    with opened(browser, served) as page:
        expect(page.locator("#status")).to_have_text("Ended")
        expect(page.locator("#methods")).to_contain_text(HOSTILE)
        assert page.locator("img").count() == 0
        colours = page.locator("#methods .swatch").evaluate_all("all => all.map(each => each.style.background)")
        assert len(set(colours)) == 3
        page.locator("#chart").hover(position={"x": 300, "y": 100})
        expect(page.locator("#tip")).to_contain_text(re.compile(r"for \d+ ms.*Block.compute\d+\.\d%", re.DOTALL))
        page.mouse.wheel(0, -1500)
        expect(page.locator("#resolution")).to_have_text("1 ms bins")
        shares = [float(text.rstrip("%")) for text in page.locator("#tip b").all_text_contents()]
        assert sum(shares) == pytest.approx(100, abs=0.3)
        for act in (
            lambda: page.locator("#overview").click(position={"x": 700, "y": 10}),
            lambda: page.keyboard.press("ArrowLeft"),
            lambda: page.emulate_media(color_scheme="dark"),
        ):
            page.mouse.move(0, 0)
            expect(page.locator("#tip")).to_be_hidden()
            before = pixels(page, "#chart")
            act()
            wait_until(lambda before=before: pixels(page, "#chart") != before)
        assert page.locator("#methods .swatch").evaluate_all("all => all.map(each => each.style.background)") == colours


def test_a_saved_page_of_4096_pes(browser, tmp_path):
    assert commands.main("report", [str(recording(tmp_path, 4096, 1000)), "--html", str(tmp_path / "run.html")]) == 0
    with opened(browser, (tmp_path / "run.html").as_uri()) as page:
        expect(page.locator("#findings")).to_contain_text(f"PE {odd_pe(job_of(4096, 64))} is")
        expect(page.locator("#classes")).to_contain_text("Block.compute")
        page.locator("#rows").hover(position={"x": 300, "y": 128})
        expect(page.locator("#tip")).to_contain_text(re.compile(r"PEs 20\d\d.20\d\d"))


def test_a_real_job_live_and_stuck_in_c(browser):
    with start_job(LOPSIDED, args=["-1", "++view"]) as job, opened(browser, url_of(job)) as page:
        expect(page.locator("#status")).to_have_text("Live")
        expect(page.locator("#findings")).to_contain_text(re.compile(r"PE 0 is \d+% busy and PE 1 \d+%; Segment.run"))
        expect(page.locator("#counters")).to_contain_text("residual")
        expect(page.locator("#methods")).to_contain_text("phase <i>assemble</i>")
        page.get_by_role("button", name="100 ms").click()
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#status")).to_have_text("Paused")
        paused, overview = pixels(page, "#chart"), pixels(page, "#overview")
        (job.folder / "hang").touch()
        expect(page.locator("#findings")).to_contain_text("PE 1 has been in Segment.deep_in_c")
        assert pixels(page, "#chart") == paused
        assert pixels(page, "#overview") != overview
        page.get_by_role("button", name="Go live").click()
        expect(page.locator("#legend")).to_contain_text("Segment.deep_in_c50%")
        page.locator("#now button").nth(1).click()
        expect(page.locator("#stack")).to_contain_text("in deep_in_c")


def test_the_page_outlasts_the_job(browser):
    with start_job(LOPSIDED, args=["-1", "++view"]) as job, opened(browser, url_of(job)) as page:
        expect(page.locator("#methods")).to_contain_text("Segment.run")
        (job.folder / "stop").touch()
        assert job.finish() == (0, job.stdout, "")
        expect(page.locator("#status")).to_have_text("Ended")


def test_thousands_of_rounds_share_markers(browser, tmp_path):
    job = job_of(2, 2)
    frames = list(frames_of(job, 2000))
    for ms in range(2000):
        facts = {"round": ms + 1, "strategy": HOSTILE, "chares": 9, "before": 1.9 if ms == 1000 else 1.1, "after": 1.0}
        facts |= {"moves": 2, "seconds": 1e-5, "moves_so_far": 2 * (ms + 1), "seconds_so_far": 1e-5 * (ms + 1)}
        frames[ms * len(frames) // 2000].marks.append({"ms": ms, "pe": 0, "kind": "balance", "facts": facts})
    frames[-1].windows = {1: {"chares": [[0.5, "1.1", HOSTILE, 1, False, 0, 2000]]}}
    (tmp_path / "run").write_bytes(recording_of(job, frames))
    assert commands.main("report", [str(tmp_path / "run"), "--html", str(tmp_path / "run.html")]) == 0
    with opened(browser, (tmp_path / "run.html").as_uri()) as page:
        expect(page.locator("#events")).to_contain_text(f"2,000 rounds of {HOSTILE} made 4,000 moves in 20 ms")
        expect(page.locator("#chares")).to_contain_text(f"{HOSTILE}125.0%")
        page.locator("#chart").hover(position={"x": (page.locator("#chart").bounding_box()["width"] + 80) / 2, "y": 6})
        expect(page.locator("#tip")).to_contain_text(re.compile(r"Round 1,001 .*1\.90.*2 of 9 chares", re.DOTALL))
        assert page.locator("img").count() == 0
