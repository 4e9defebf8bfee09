"""How long the HTML flame graph takes to load and to answer, at 100,000 nodes and at a million.

The profiles are seeded random trees about 30 frames deep, with a few hot paths and a long tail.
Headless Chromium draws them without a GPU in a window of 1600 by 900. Each action is timed inside
the page, up to reading a pixel back, which forces the painting; the figure is the median of 9.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from screens import Browser  # noqa: E402
from scripted import Sample, Scripted  # noqa: E402

ACTIONS = {
    "hover": "point(boxes.at(-1 - i).node, 99, 99)",
    "scroll": "draw()",
    "zoom": "zoom(i % 2 ? root : root.children[0].children[0])",
    "search": "element('search').value = 'function_' + i; search()",
    "invert": "inverted = null; element('inverted').checked = true; readSwitches()",
}


def samples(nodes: int) -> list[Sample]:
    generator = random.Random(1)
    stacks, made, time_s = [["main"]], 0, int(time.time()) - 5
    while made < 1.001 * nodes:
        trunk = generator.choice(stacks)[:generator.randint(1, 30)]
        branch = [f"module::function_{generator.randrange(20_000)}(int)" for _ in range(8)]
        stacks.append(trunk + branch)
        made += len(branch)
    return [Sample(time_s, "app", stack, min(int(generator.paretovariate(1.2)), 500))
            for stack in stacks]


def median_ms(browser: Browser, action: str) -> float:
    return browser.value(f"""Array.from({{length: 9}}, (_, i) => {{
        const start = performance.now();
        {action};
        context.getImageData(0, 0, 1, 1);
        return performance.now() - start;
    }}).sort((a, b) => a - b)[4]""")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Browser(Path(name), 1600, 900) as browser:
        page = Path(name) / "page.html"
        for nodes in 100_000, 1_000_000:
            with Scripted(Path(name), samples(nodes)) as daemon:
                daemon.ctl("dump", "-o", page)
            started = time.monotonic()
            browser.open(page)
            load_ms = 1000 * (time.monotonic() - started)
            print(f"{browser.value('nodes.length'):,} nodes, {page.stat().st_size / 2**20:.1f} MiB")
            print(f"  {'load':16} {load_ms:6.0f} ms")
            for label, action in ACTIONS.items():
                print(f"  {label:16} {median_ms(browser, action):6.1f} ms")


if __name__ == "__main__":
    main()
