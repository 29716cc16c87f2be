"""How far our reading of the modern corpus's HTML agrees with what Chromium shows."""

from collections import Counter
from statistics import fmean

from playwright.sync_api import Page

from bench.tables import print_table
from harness.chromium import chromium
from harness.corpora import corpus
from spamd.features.words import split_words, undisguise
from spamd.mail.html import read_html
from spamd.mail.html.declarations import SCREEN_HEIGHT, SCREEN_WIDTH
from spamd.mail.walk import read_message

AIM = 0.98
# Chromium lays the page out. We blank each text that has no legible area in it, and ask for the page's text.
SHOWN_TEXT = """() => {
    const channels = colour => (colour.match(/[\\d.]+/g) || [0, 0, 0]).map(Number);
    const isLegible = node => {
        const element = node.parentElement, style = getComputedStyle(element);
        const range = document.createRange();
        range.selectNodeContents(node);
        let {left, right, top, bottom} = range.getBoundingClientRect();
        let opacity = 1, background = null;
        for (let box = element; box; box = box.parentElement) {
            const its = getComputedStyle(box), edges = box.getBoundingClientRect();
            const fill = channels(its.backgroundColor);
            opacity *= its.opacity;
            background ??= its.backgroundImage != "none" ? "picture" : (fill[3] ?? 1) > 0.5 ? fill : null;
            if (its.overflow != "visible" && its.display != "inline" && !box.matches("html, body")) {
                [left, right] = [Math.max(left, edges.left), Math.min(right, edges.right)];
                [top, bottom] = [Math.max(top, edges.top), Math.min(bottom, edges.bottom)];
            }
        }
        const text = channels(style.color), behind = background ?? [255, 255, 255];
        const contrast = [0, 1, 2].reduce((sum, at) => sum + Math.abs(text[at] - behind[at]), 0);
        return right - Math.max(left, 0) > 1 && bottom - Math.max(top, 0) > 1
            && parseFloat(style.fontSize) >= 3 && opacity * (text[3] ?? 1) >= 0.1
            && (background == "picture" || contrast >= 48);
    };
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), illegible = [];
    while (texts.nextNode()) {
        const node = texts.currentNode, isText = node.data.trim() && !node.parentElement.matches("style");
        if (isText && !isLegible(node)) illegible.push(node);
    }
    for (const node of illegible) node.data = "";
    return document.body.innerText;
}"""


def _words(text: str) -> Counter[bytes]:
    return Counter(split_words(undisguise(text)[0]))


def _as_shown(tab: Page, html: str) -> Counter[bytes]:
    tab.goto("about:blank")
    tab.set_content(html, wait_until="domcontentloaded")
    return _words(tab.evaluate(SHOWN_TEXT))


def main() -> None:
    messages = (read_message(path.read_bytes()) for path in sorted(corpus("modern").glob("*am/*")))
    pages = [part.text for message in messages for part in message.texts if part.is_html]
    with chromium() as browser:
        tab = browser.new_page(
            viewport={"width": SCREEN_WIDTH, "height": SCREEN_HEIGHT}, java_script_enabled=False
        )
        pairs = [(_words(read_html(html).text), _as_shown(tab, html)) for html in pages]
    both = [(ours & theirs).total() for ours, theirs in pairs]
    either = [(ours | theirs).total() for ours, theirs in pairs]
    by_page = [agreed / all_words if all_words else 1 for agreed, all_words in zip(both, either, strict=True)]
    print_table(
        f"Visible words of {len(pages)} pages, beside Chromium",
        ["", "share"],
        [
            [
                f"words that both see, of those that either sees (aim: {AIM:.0%})",
                f"{sum(both) / sum(either):.1%}",
            ],
            ["the same, as a mean over pages", f"{fmean(by_page):.1%}"],
            [
                "Chromium's words that we read",
                f"{sum(both) / sum(theirs.total() for _, theirs in pairs):.1%}",
            ],
            [f"pages that agree by {AIM:.0%} or more", f"{fmean(share >= AIM for share in by_page):.1%}"],
        ],
    )


if __name__ == "__main__":
    main()
