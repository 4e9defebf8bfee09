"""The HTML flame graph in headless Chromium."""

import time

import pytest

from screens import Browser
from scripted import Sample, Scripted

ROW = 18
EVIL = "</script><img src=x onerror=\"window.owned=1\"><!--\x1b"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def page(browser, tmp_path):
    def show(samples, *arguments, **facts):
        with Scripted(tmp_path, samples, **facts) as daemon:
            daemon.ctl(*arguments or ["dump"], "-o", tmp_path / "page.html")
        browser.open(tmp_path / "page.html")
        return browser

    yield show
    assert not browser.seen("Runtime.exceptionThrown")
    assert [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")] \
        == [(tmp_path / "page.html").as_uri()]


def sample(stack, count, ago_s=5):
    return Sample(int(time.time()) - ago_s, "shop", stack.split(), count)


def spot(browser, share, depth):
    left, top, width = browser.value(
        "(r => [r.left, r.top, r.width])(document.querySelector('canvas').getBoundingClientRect())")
    return left + share * width, top + depth * ROW + ROW / 2


def tip(browser, share, depth):
    browser.mouse(*spot(browser, share, depth))
    return None if browser.value("document.getElementById('tip').hidden") else browser.text("tip")


def strongest(browser, share, depth):
    """Which of red, green and blue a box has most of."""
    color = browser.value(f"(c => [...c.getContext('2d').getImageData(c.width * {share}, "
                          f"{depth * ROW + 2}, 1, 1).data])(document.querySelector('canvas'))")[:3]
    return "grey" if max(color) - min(color) < 20 else ("red", "green", "blue")[
        color.index(max(color))]


def test_tooltips_zoom_search_and_inversion(page):
    browser = page([sample("main a_read ksys_read_[k]", 20), sample("main b_run hot_[j]", 30),
                    sample("main c_parse memcpy", 25), sample("main d_reply memcpy", 25)], lost=7)
    assert "100 samples, 2.00 s of CPU time" in browser.text("summary")
    assert "7 samples were lost" in browser.text("caveat")
    assert [strongest(browser, share, 4) for share in (0.1, 0.3, 0.6)] == ["blue", "green", "red"]
    assert tip(browser, 0.3, 4).startswith("hot_[j]\n[jit], JIT\n30.00%: 600.00 ms of CPU time")
    assert tip(browser, 0.3, 6) is None

    browser.mouse(*spot(browser, 0.1, 3), click=True)
    assert tip(browser, 0.9, 4).startswith("ksys_read_[k]")
    browser.press("Escape")
    assert tip(browser, 0.9, 4).startswith("memcpy")
    browser.press("ArrowUp", "ArrowLeft", "Enter")
    assert tip(browser, 0.05, 3).startswith("c_parse")

    browser.press("Escape", "/", *"memcpy|^c_")
    assert browser.text("matched") == "50.00% matched"
    browser.press("(")
    assert browser.text("matched") == "0.00% matched"

    browser.press("Escape", "i")
    assert "memcpy\napp, program\n50.00%" in tip(browser, 0.2, 1)
    assert {tip(browser, share, 2).split()[0] for share in (0.1, 0.4)} == {"c_parse", "d_reply"}


def test_names_stay_text(page):
    browser = page([Sample(int(time.time()) - 5, EVIL, [EVIL])], "dump", "--grep", EVIL)
    assert tip(browser, 0.5, 2).startswith(EVIL.replace("\x1b", r"\x1b"))
    assert browser.value("[window.owned, document.images.length]") == [None, 0]


def test_differential(page):
    browser = page([sample("main a_same", 100, 15), sample("main b_less", 200, 15),
                    sample("main d_gone", 100, 15), sample("main old", 1, 60),
                    sample("main a_same", 100), sample("main b_less", 50),
                    sample("main c_new", 50)],
                   "diff", "--since", "11s", "--until", "1s")
    assert [strongest(browser, share, 3) for share in (0.3, 0.6, 0.9)] == ["grey", "blue", "red"]
    assert "+10.0% of a CPU (new)" in tip(browser, 0.9, 3)
    browser.value("document.getElementById('swapped').click()")
    assert "(gone)" in tip(browser, 0.9, 3)


def test_off_cpu_unit(page):
    browser = page([sample("main read", 100)], event="off-cpu", unit="blocked")
    assert "2.00 s off the CPU, 100 waits" in tip(browser, 0.5, 3)


def test_no_samples(page):
    assert page([]).text("summary") == "No samples in this window."


def test_only_what_can_be_seen_is_drawn(page):
    browser = page([sample(f"main a{i % 10} b{i % 100} c{i} d e f g", 1) for i in range(20_000)])
    assert browser.value("nodes.length") > 100_000
    assert browser.value("boxes.length") == 113
    browser.mouse(*spot(browser, 0.001, 4), click=True)
    assert tip(browser, 0.001, 9).startswith("g\n")
    browser.press("i")
    assert "100.00%" in tip(browser, 0.5, 4)
