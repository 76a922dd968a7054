"""The console's own algorithms, run in the browser on seeded random input, and the contrast of its colours."""

import itertools
import random
import re

from playwright.sync_api import Page

LAY_OUT = """async ([ids, edges]) => {
  const { layOut, BOX } = await import("/console/job/graph/layout.js");
  const layout = layOut(ids, edges);
  return { ...layout, boxes: ids.map((id) => layout.boxes.get(id)), box: BOX };
}"""


def test_no_box_of_a_graph_covers_another_or_an_edge(visitor: Page) -> None:
    visitor.goto("/")
    for seed in range(60):
        draw = random.Random(seed)
        ids = list(range(draw.randint(1, 40)))
        edges = [{"from": draw.randrange(to), "to": to} for to in ids[1:] for _ in range(draw.choice([0, 1, 1, 1, 2]))]
        layout = visitor.evaluate(LAY_OUT, [ids, edges])
        boxes, width, height = layout["boxes"], layout["box"]["width"], layout["box"]["height"]
        for box in boxes:
            assert 0 <= box["x"] <= layout["width"] - width and 0 <= box["y"] <= layout["height"] - height, seed
        for a, b in itertools.combinations(boxes, 2):
            assert a["y"] != b["y"] or abs(a["x"] - b["x"]) > width, seed
        for edge, path in zip(edges, layout["paths"], strict=True):
            for point, box, below in [(path[0], boxes[edge["from"]], height), (path[-1], boxes[edge["to"]], 0)]:
                assert point["y"] == box["y"] + below and 0 < point["x"] - box["x"] < width, seed
            for point, box in itertools.product(path[1:-1], boxes):
                assert point["y"] != box["y"] or not 0 <= point["x"] - box["x"] <= width, seed


# Patches a list to each state in turn, with the focus on the first item that is to stay. Gives what went wrong.
PATCH = """async (states) => {
  const { h, patch } = await import("/console/lib/dom.js");
  const items = (state) => state.map(([key, text]) => key ? h("button", { key, name: key, title: text }, text) : text);
  const list = document.body.appendChild(h("div"));
  for (const [step, state] of states.entries()) {
    const staying = [...list.children].find((item) => state.some(([key]) => key === item.name));
    staying?.focus();
    patch(list, items(state));
    if (!list.isEqualNode(h("div", null, items(state)))) return `step ${step} differs from a new list`;
    if (staying && document.activeElement !== staying) return `step ${step} lost the focus`;
  }
}"""


def test_a_patched_list_equals_a_new_one_and_keeps_the_focus(visitor: Page) -> None:
    visitor.goto("/")
    draw = random.Random(1)
    keys = [*"abcdefgh", None, None]
    states = [
        [(key, draw.choice(["x", "y", None])) for key in draw.sample(keys, draw.randint(0, 10))] for _ in range(500)
    ]
    assert visitor.evaluate(PATCH, states) is None


def luminance(colour: str) -> float:
    channels = [int(each) / 255 for each in re.findall(r"\d+", colour)]
    linear = [each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels]
    return float(0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2])


def test_text_has_enough_contrast_in_both_themes(visitor: Page) -> None:
    def contrast(*tokens: str) -> float:
        read = "(token) => (document.body.style.color = `var(--${token})`) && getComputedStyle(document.body).color"
        darker, lighter = sorted(luminance(visitor.evaluate(read, token)) for token in tokens)
        return (lighter + 0.05) / (darker + 0.05)

    tones = ["accent", "ok", "warning", "error"]
    texts = ["text", "muted", *tones, *(f"series-{number}" for number in range(1, 7))]
    pairs = [*itertools.product(texts, ["page", "surface", "sunken"]), ("on-accent", "accent"), ("on-accent", "error")]
    pairs += [(text, f"{tone}-soft") for tone in tones for text in [tone, "text", "muted"]]
    visitor.goto("/")
    for theme in ["Light", "Dark"]:
        visitor.emulate_media(color_scheme="dark" if theme == "Dark" else "light")
        assert [pair for pair in pairs if contrast(*pair) < 4.5] == [], theme
        assert contrast("control-line", "surface") >= 3, theme
