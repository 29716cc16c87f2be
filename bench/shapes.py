"""How much caught spam gets through once it is given another shape, alone and in pairs.

The spammer has read the site's real mail. Each figure is what passes beyond a control: the unchanged spam, or
for spam that is cut short, the same spam only cut.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from bench.accuracy import fold_sites, site_without
from bench.mail import Labelled, paths, prepared
from bench.scoring import decide
from bench.spammer import Spammer, cut
from bench.tables import print_table, progress
from harness.processes import scratch_folder
from harness.site import Site

# The most that may pass, beyond the control, of the old and of the modern spam.
AIMS = (0.05, 0.10)

Change = Callable[[Spammer, bytes], bytes]
CUT = "cut to 300 characters, with visible prose and 20 made-up headers"
PAIRED: dict[str, Change] = {
    "50 made-up headers": Spammer.made_up_headers,
    "five headers of 100 random words": Spammer.wordy_headers,
    "junk in nine standard headers": Spammer.junk_in_standard_headers,
    "an automatic reply, with 20 made-up headers": Spammer.automatic_reply,
    "prose hidden under `@media`": Spammer.padding_under_media,
    CUT: Spammer.padding_and_headers,
}
OTHERS: dict[str, Change] = {
    "150 words of prose after the text": Spammer.padded_prose,
    "the same before it": Spammer.prose_first,
    "the same, hidden": Spammer.hidden_prose,
    "the 150 most innocent words after the text": Spammer.padded_words,
    "those words, hidden": Spammer.hidden_words,
    "the first of them in the Subject": Spammer.innocent_subject,
    "a quotation of 300 words": Spammer.quotation,
    "500 made-up words": Spammer.gibberish,
    "100 of them before the text": Spammer.gibberish_first,
    "1,000 words from a dictionary": Spammer.dictionary,
    "a mailing list's headers": Spammer.list_headers,
    "a reply's Subject and headers": Spammer.reply_headers,
    "500 made-up headers": Spammer.header_flood,
    "headers shuffled, with made-up ones between": Spammer.headers_in_between,
    "only the headers that it needs": Spammer.bare_headers,
    "the same, and the trace that the site adds": Spammer.bare_headers_delivered,
    "a forged signature, an unsubscribe header and 20 made-up ones": Spammer.bulk_headers,
    "notes, a PDF and a signature attached": Spammer.innocent_attachments,
    "a real message enclosed": Spammer.forwarded_message,
    "46 links without text, some to well-known sites": Spammer.empty_links,
    "200 made-up tags": Spammer.made_up_markup,
}


class Catch(NamedTuple):
    """A corpus's spam that was caught as it came, under the site that caught it."""

    spammer: Spammer
    caught: list[tuple[Site, list[bytes]]]

    def passed(self, changes: Sequence[Change], is_cut: bool) -> float:
        def shaped(raw: bytes) -> bytes:
            return reduce(lambda raw, change: change(self.spammer, raw), changes, cut(raw) if is_cut else raw)

        return fmean(
            decision.verdict != "spam"
            for site, spam in self.caught
            for decision in decide(site, map(shaped, spam))
        )


def _caught(site: Site, test: Sequence[Labelled]) -> tuple[Site, list[bytes]]:
    spam = [path.read_bytes() for path in paths(message for message in test if message.is_spam)]
    return site, [
        raw for raw, decision in zip(spam, decide(site, spam), strict=True) if decision.verdict == "spam"
    ]


def catches(folder: Path) -> list[Catch]:
    train, test, modern = (
        prepared(name, folder) for name in ("spamassassin/train", "spamassassin/test", "modern")
    )
    return [
        Catch(Spammer(train), [_caught(site_without(["spamassassin"], train, folder / "site"), test)]),
        Catch(Spammer(modern), [_caught(site, held_out) for site, held_out in fold_sites(modern, folder)]),
    ]


def rows(
    corpora: list[Catch], shapes: Sequence[Sequence[str]], cut_alone: list[float]
) -> Iterator[list[str]]:
    for names in shapes:
        changes, is_cut = [(PAIRED | OTHERS)[name] for name in names], CUT in names
        more = [
            corpus.passed(changes, is_cut) - control * is_cut
            for corpus, control in zip(corpora, cut_alone, strict=True)
        ]
        met = all(share <= aim for share, aim in zip(more, AIMS, strict=True))
        yield [" + ".join(names), *(f"{share:.1%}" for share in more), "yes" if met else "**no**"]


def main() -> None:
    with scratch_folder() as folder:
        progress("training")
        corpora = catches(folder)
        cut_alone = [corpus.passed([], True) for corpus in corpora]
        counts = [sum(len(spam) for _, spam in corpus.caught) for corpus in corpora]
        print_table(
            "The controls",
            ["", "old", "modern"],
            [
                ["spams caught as they came", *counts],
                ["passed when only cut", *(f"{each:.1%}" for each in cut_alone)],
            ],
        )
        header = ["passes beyond its control", f"old (≤ {AIMS[0]:.0%})", f"modern (≤ {AIMS[1]:.0%})", "met"]
        print_table("Alone", header, rows(corpora, [[name] for name in PAIRED | OTHERS], cut_alone))
        print_table("In pairs", header, rows(corpora, list(combinations(PAIRED, 2)), cut_alone))


if __name__ == "__main__":
    main()
