"""Nothing that the model said vanishes from a drawn answer."""

import asyncio
import itertools
import random
import re

import pytest
from playwright.async_api import expect

from tests.support.inspector import say
from tests.support.turns import assert_sound
from turnlog.testing import ScriptedModel

pytestmark = pytest.mark.slow

_DRAW = """async (sources) => {
    const { Markdown } = await import("./_inspector/static/lib/markdown.js");
    const { html, render } = await import("./_inspector/static/lib/view.js");
    const drawn = (text, root) => (render(html`<${Markdown} text=${text} />`, root), root.firstChild);
    const [fresh, patched] = [document.createElement("div"), document.createElement("div")];
    document.body.append(fresh);
    return sources.map((source) => {
        render(null, fresh);
        const element = drawn(source, fresh);
        drawn(source.slice(0, source.length / 2), patched);
        return {
            text: element.innerText.trim(),
            html: element.innerHTML.trim(),
            links: [...element.querySelectorAll("a[href]:not(:empty)")].map((link) => link.getAttribute("href")),
            numbers: [...element.querySelectorAll("li[value]")].map((item) => `${item.value}`),
            patchedAlike: drawn(source, patched).isEqualNode(element),
        };
    });
}"""
AS_TYPED = [
    "5~10, or 20~30",
    "[1]: https://example.com/a",
    '[a]: https://example.com/a "First"\n[a]: https://example.com/b\n[//]: # (a remark)',
    "See [1] and [this][2].\n\n[1]: https://example.com/a\n[2]: https://example.com/b",
    "Roses are red\nViolets are blue",
    "A claim[^1]\n\n[^1]: Source",
    "[the file](file:///etc/hosts), [a page](docs/a.md), handlers[0](event), ![plot](plot.png), <tel:555>",
    "<!-- a remark --> <b>bold</b> List<T>",
    "2*3*4 and 2**3 + 4**2 and (a+b)*c*(d) and src/*/a/*/b",
    "__init__ and snake_case_name",
    "&amp; &nbsp; &#35; &copy; AT&T",
    r"\\server\share and \(x\) and \[y\] and a\.b",
    r"Open \\server\share\_new, C:\_dir\*x or .\src\#1",
]
DRAWN = {
    "**bold**, *slanted*, _too_": "<p><strong>bold</strong>, <em>slanted</em>, <em>too</em></p>",
    "~~gone~~": "<p><del>gone</del></p>",
    "这是**重点**内容": "<p>这是<strong>重点</strong>内容</p>",
    r"\*plain\* `a<b`": "<p>*plain* <code>a&lt;b</code></p>",
    "```py title=a.py\n1 < 2\n```": "<pre><small>py title=a.py</small><code>1 &lt; 2</code></pre>",
}
# Pieces of Markdown, between ¦. Each W becomes a word that stands nowhere else, and each N a number.
INLINE = (
    "W¦W W¦*W*¦**W W**¦_W_¦~W~¦~~W~~¦`W`¦W*W*W¦<W W=W>¦</W>¦<!-- W -->¦<?W?>¦&W;¦\\W¦[W]¦[W][W]¦[^W]¦[W](W)¦[](W)¦"
    '[W](https://W "W")¦[](https://W)¦[W](W:W "W")¦![W](https://W "W")¦![*W* `W`](https://W)¦![](W)¦<https://W>¦<W:W>¦'
    '[![W](https://W "W")](https://W "W")¦[![W](https://W)](W)¦https://W¦www.W.com¦W@W.com¦[ref]¦[W][ref]¦![W][ref]¦'
    "[ref][]¦[**W**](<https://W W>)¦[W](https://W (W))¦[ ](https://W)¦<script>W</script>¦|¦\\|¦*¦**¦`¦[¦](¦)¦<¦~~¦\\"
)
STARTS = "¦¦¦¦¦¦# ¦- ¦* [x] ¦N. ¦N) ¦> ¦> > ¦> - ¦  ¦    ¦\t¦   - ¦| ¦```¦~~~ "
LINES = (
    '¦¦---¦===¦```¦[W]: W¦[W]: https://W "W"¦[ref]: https://W "W"¦[^W]: W¦[W]:\n  W\n  (W)¦<div W>¦<!--¦'
    "| W | W |\n|---|:-:|\n| W | W | W |¦W | W\n- | -\nW | `W|W` | W \\| W\nW¦|W|\n|-|\n|W||W|\\\\|W"
)


def document(seed):
    chance, fresh = random.Random(seed), itertools.count(1_000)

    def some(pieces, most=1):
        return chance.choice([" ", " ", ""]).join(chance.choices(pieces.split("¦"), k=chance.randint(1, most)))

    lines = [some(STARTS) + (some(LINES) if chance.random() < 0.35 else some(INLINE, 4)) for _ in range(6)]
    shape = chance.choice(["\n", "\n", "\n\n", "\r\n"]).join(lines)
    return re.sub("[WN]", lambda found: f"w{next(fresh)}x" if found[0] == "W" else str(next(fresh)), shape)


async def test_nothing_that_was_said_vanishes(quick_service, browse):
    page = await browse(await quick_service(model="mock"))

    async def draw(*sources):
        return await page.evaluate(_DRAW, sources)

    await expect(page.locator(".composer")).to_be_visible()
    assert [drawn["text"] for drawn in await draw(*AS_TYPED)] == AS_TYPED
    assert [drawn["html"] for drawn in await draw(*DRAWN)] == list(DRAWN.values())
    cited, titled, table, numbered = await draw(
        AS_TYPED[3],
        '[a](https://example.com "The title") ![plot](https://example.com/p.png)',
        "|a|b|\n|-|-|\n|1|2|3|",
        "1. a\n3. b\n2024. c",
    )
    assert cited["links"][:2] == ["https://example.com/a", "https://example.com/b"]
    assert titled["text"] == "a (The title) Image: plot"
    assert "<td>3</td>" in table["html"]
    assert numbered["numbers"] == ["1", "3", "2024"]

    sources = [document(seed) for seed in range(1_500)]
    for source, drawn in zip(sources, await draw(*sources), strict=True):
        shown = " ".join([drawn["text"], *drawn["links"], *drawn["numbers"]])
        assert [word for word in re.findall(r"w?\d{4}x?", source) if word not in shown] == [], source
        assert all(link.startswith(("http://", "https://", "mailto:")) for link in drawn["links"]), source
        assert drawn["patchedAlike"], source


async def test_a_selection_stays_while_the_answer_grows(quick_service, browse):
    pieces = asyncio.Queue()

    async def script(request):
        while piece := await pieces.get():
            yield piece

    service = await quick_service(model=ScriptedModel(script))
    page = await browse(service)
    answer = page.locator(".markdown")
    await say(page, "Go")
    pieces.put_nowait("- **Keep this word")
    await expect(answer).to_contain_text("word")
    await answer.locator("li").evaluate(
        "item => getSelection().setBaseAndExtent(item.firstChild, 7, item.firstChild, 11)"
    )

    for piece, last in ((" and more", "more"), ("** bold", "bold"), ("\n\n- loose", "loose"), ("\n\nThe end", "end")):
        pieces.put_nowait(piece)
        await expect(answer).to_contain_text(last)
        assert await page.evaluate("getSelection().toString()") == "this"
    pieces.put_nowait("")
    await expect(page.get_by_role("button", name="Regenerate")).to_be_visible()
    assert await page.evaluate("getSelection().toString()") == "this"
    await assert_sound(service.app)
