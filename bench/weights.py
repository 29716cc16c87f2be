"""Fits the shipped weights on the public mail whose terms allow it. It needs root, for the sender checks.

Each source's words are judged by members that were fitted without that source, so the weights say what
holds on mail from elsewhere.
"""

import math
import shutil
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import click
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bench import day_one, replay
from bench.mail import Labelled
from bench.strangers import plain_talk
from bench.tables import progress
from harness import CHECKOUT
from harness.cache import cached_folder
from harness.processes import scratch_folder
from harness.samples import message, write_folder
from spamd.engine.reputation import history_of, keys_of
from spamd.features import TOKENIZER_VERSION, Features, extract
from spamd.features.tokens import CHANNEL_STARTS, Channel
from spamd.model import Manifest, Model, shipped
from spamd.model.ensemble import views_of
from spamd.model.files import write_model
from spamd.model.manifest import Formula, Reading
from spamd.model.members import LENGTH_FLOOR, Column, Vector, View, Weights
from spamd.model.signals import SIGNALS, Effect, signals_of
from spamd.model.vocabulary import Vocabulary
from spamd.sender.evidence import UNKNOWN, Evidence
from spamd.store.history import Keys
from spamd.training.fit.folds import near_duplicate_groups
from spamd.training.fit.logistic import Matrix, fit_combination
from spamd.training.fit.member_fit import STEPS, decisive_log_odds
from spamd.training.fit.regression import Prior, columns_of, regress
from spamd.training.fit.token_matrix import presence_matrix

# The terms of `german` allow only testing.
SOURCES = tuple(source for source in replay.SOURCES if source != "german")
# No corpus shows these often enough, or at all. docs/design/model.md gives the reasons.
REASONED = {
    **dict.fromkeys(("dmarc_enforced", "own_domain_forged", "attach_executable"), 4.0),
    **dict.fromkeys(("zone_client", "zone_domain"), 4.0),
    "backscatter": 2.0,
    **dict.fromkeys(("spamhaus_abused", "uribl_grey", "relayed_to_other"), 1.0),
    **dict.fromkeys(("unusually_unsigned", "borrowed_name", "look_alike"), 1.0),
    **dict.fromkeys(("sender_spam", "domain_spam", "link_spam", "signer_spam", "network_spam"), 1.0),
    **dict.fromkeys(("dmarc_fail", "own_domain_unproven", "arc_fail"), 0.5),
    **dict.fromkeys(("dmarc_pass", "tls_none"), 0.0),
    **dict.fromkeys(("arc_trusted", "own_signer", "sender_ham", "network_ham"), -1.0),
    **dict.fromkeys(("zone_good", "prior_corr", "reply_to_us"), -2.0),
}
# Real senders seldom do these. Each collector's spam shows only a few, so they share most of their weight.
TRICKS = """
    link_literal link_shortener link_free_hosting link_rare_ending name_mismatch name_disguised name_decorated
    brand_in_name own_domain_in_name from_free_hosting from_rare_ending from_random_domain from_odd_mailbox
    reply_free_mail recipient_in_subject image_only hidden_text attach_page attach_script malformed
    scam_words
""".split()
_TRICK_FIRMNESS = 5.0
_VOTES = ("shipped_bayes", "shipped_logistic")
# A token must be in so many messages, which also keeps out what is particular to one person.
_FEWEST_MESSAGES = 8
_MOST_TOKENS = 65_000
# One class of one source counts as at most so many messages.
_MOST_OF_A_KIND = 150
# Each message counts this much as a stored file would, whose sender was not checked.
_UNCHECKED_SHARE = 0.25
_COST = 50.0
_WITH_TALK = ("spamassassin", "list")
_LETTERS = Path(__file__).with_name("letters.txt")
_LETTER_DOMAINS = ("gmail.com", "outlook.com", "yahoo.com", "firm{}.com")


class Row(NamedTuple):
    source: str
    kind: str
    is_spam: bool
    features: Features
    keys: Keys
    evidence: Evidence


@click.command(help=__doc__)
def main() -> None:
    model = fitted(SOURCES)
    shutil.rmtree(shipped.FOLDER, ignore_errors=True)
    _write(shipped.FOLDER, model)
    click.echo(f"Wrote {shipped.FOLDER}, with {len(model.weights):,} tokens.")


def without(*sources: str) -> Path:
    """Return a folder for `shipped.VARIABLE`, with the weights as they would be without these sources."""
    if unknown := set(sources).difference(replay.SOURCES):
        raise ValueError(f"no source is called {min(unknown)}")
    left_out = sorted(set(sources).intersection(SOURCES))
    if not left_out:
        return shipped.FOLDER
    edition = crc32((shipped.FOLDER / "manifest.json").read_bytes())
    return cached_folder(
        CHECKOUT / ".cache" / "weights" / f"{edition:08x}-without-{'-'.join(left_out)}",
        lambda folder: _write(folder, fitted([source for source in SOURCES if source not in left_out])),
    )


def fitted(sources: Collection[str]) -> Model:
    progress(f"fitting the shipped weights on {', '.join(sources)}")
    rows = [row for source in sources for row in _rows(source)]
    folds = np.unique([row.source for row in rows], return_inverse=True)[1]
    # No other source is like the letters, so each fold gets some of them.
    folds = np.append(folds, np.arange(len(_letters())) % len(sources))
    rows += _letters()
    is_spam, counts = np.array([row.is_spam for row in rows]), _counts(rows)
    # The last column holds nothing out.
    weights = _balanced(counts[:, None] * (folds[:, None] != np.arange(len(sources) + 1)), is_spam)

    messages = [row.features.tokens for row in rows]
    tokens, occurrences = np.unique(np.concatenate(messages), return_counts=True)
    common = np.argsort(-occurrences, kind="stable")[: np.count_nonzero(occurrences >= _FEWEST_MESSAGES)]
    vocabulary = Vocabulary.of(tokens[common[:_MOST_TOKENS]])
    halves = presence_matrix(vocabulary, messages)
    matrix = halves[0::2] + halves[1::2]
    tables = _word_tables(matrix, vocabulary, is_spam, weights)
    views = [
        views_of(vocabulary, tables[fold], row.features)[0] for fold, row in zip(folds, rows, strict=True)
    ]
    manifest = Manifest(
        tokenizer_version=TOKENIZER_VERSION,
        created=0,
        taught=0,
        ham=0,
        spam=0,
        formula=_formula(rows, views, is_spam, weights[:, -1]),
    )
    shares = _real_shares(rows, matrix, vocabulary, counts)
    return Model(manifest, vocabulary, tables[-1], {shipped.REAL_SHARES: shares})


@cache
def _rows(source: str) -> list[Row]:
    mail = replay.messages("spamassassin/train" if source == "spamassassin" else source)
    # No corpus has today's personal mail, so the talk on old lists is sent again as that.
    talk = plain_talk([Labelled(each.path, each.is_spam) for each in mail[::2] if source in _WITH_TALK])
    return _replayed(source, mail, list(talk))


@cache
def _letters() -> list[Row]:
    lines = [line.split("|") for line in _LETTERS.read_text().splitlines() if not line.startswith("#")]
    senders = (
        f"Ann Lee <ann{number}@{domain.format(number)}>"
        for number, domain in enumerate(cycle(_LETTER_DOMAINS))
    )
    return _replayed("letters", [], [message(subject, text, next(senders)) for subject, text in lines])


def _replayed(source: str, mail: Sequence[replay.Message], made_up: Sequence[bytes]) -> list[Row]:
    with scratch_folder() as folder:
        files = sorted(write_folder(folder / "mail", made_up).iterdir())
        checked = replay.checked([*mail, *(replay.Message("made up", file, False) for file in files)])
    rows = []
    for (kind, _, is_spam), arrival, evidence in checked:
        parsed = extract(arrival.raw)
        # In 2002 a sender's proof was not recorded.
        known = UNKNOWN if kind == "spamassassin" else evidence
        rows.append(Row(source, kind, is_spam, parsed.features, keys_of(parsed), known))
    return rows


def _counts(rows: Sequence[Row]) -> Vector:
    """Return what each message counts for: copies, a busy sender's mail and a large source count less."""
    groups = near_duplicate_groups([row.features for row in rows])
    by_sender = Counter(row.keys.sender for row in rows)
    counts: Vector = (
        np.maximum(np.bincount(groups)[groups], [by_sender[row.keys.sender] for row in rows]) ** -0.5
    )
    kinds = np.unique([f"{row.source} {row.kind} {row.is_spam}" for row in rows], return_inverse=True)[1]
    return counts * np.minimum(_MOST_OF_A_KIND / np.bincount(kinds, counts), 1)[kinds]


def _balanced(weights: Matrix, is_spam: NDArray[np.bool_]) -> Matrix:
    spam, ham = (np.maximum(weights[side].sum(0), 1e-9) for side in (is_spam, ~is_spam))
    balanced: Matrix = weights * 2 / (1 / spam + 1 / ham) / np.where(is_spam[:, None], spam, ham)
    return balanced


def _word_tables(
    matrix: csr_array, vocabulary: Vocabulary, is_spam: NDArray[np.bool_], weights: Matrix
) -> list[Weights]:
    """Return a table for each column of `weights`. Only text counts: headers would name the corpus."""
    is_text = vocabulary.tokens >= CHANNEL_STARTS[Channel.WORD]
    known = (matrix.T @ (weights > 0).astype(np.float32) >= _FEWEST_MESSAGES) & is_text[:, None]
    inverse_lengths = (matrix @ known.astype(np.float32) + LENGTH_FLOOR) ** -0.5

    def token_weights(combination: Matrix) -> Matrix:
        result: Matrix = known * (matrix.T @ (combination * inverse_lengths).astype(np.float32))
        return result

    combination = fit_combination(
        lambda each: inverse_lengths * (matrix @ token_weights(each)),
        is_spam,
        _COST * weights,
        STEPS,
        lambda: None,
    )
    in_spam, in_ham = (matrix.T @ (weights * side[:, None]) for side in (is_spam, ~is_spam))
    tables = np.zeros((weights.shape[1], len(known), len(Column)), np.float32)
    tables[:, :, Column.SHIPPED_BAYES] = (decisive_log_odds(in_spam, in_ham) * known).T
    tables[:, :, Column.SHIPPED_LOGISTIC] = token_weights(combination).T
    return list(tables)


def _real_shares(
    rows: Sequence[Row], matrix: csr_array, vocabulary: Vocabulary, counts: Vector
) -> NDArray[np.float32]:
    shares = np.zeros(len(vocabulary.tokens), np.float32)
    in_body = vocabulary.tokens >= CHANNEL_STARTS[Channel.STRUCTURE]
    for source in {row.source for row in rows}:
        real = counts * [row.kind == source and not row.is_spam for row in rows]
        # The headers of the other sites' mail are mostly made up.
        is_original = in_body | (source not in replay.OTHER_SITES)
        np.maximum(shares, is_original * (matrix.T @ real) / (real.sum() + _FEWEST_MESSAGES), out=shares)
    return shares


def _formula(
    rows: Sequence[Row], views: Sequence[View], is_spam: NDArray[np.bool_], weights: Vector
) -> Formula:
    """The sender checks keep the weights of the recorded verdicts, since a replayed host never fails one."""
    settled = day_one.fitted_weights(day_one.split_rows()[0]) | REASONED
    names = [
        name
        for name, signal in SIGNALS.items()
        if name not in settled and signal.effect is not Effect.NEUTRAL
    ]
    signals = [
        _signals(row, view, row.evidence if is_checked else UNKNOWN)
        for is_checked in (True, False)
        for row, view in zip(rows, views, strict=True)
    ]
    votes = columns_of([view.votes for view in views], _VOTES)
    inputs = np.column_stack(
        (
            np.ones(len(signals)),
            columns_of(signals, TRICKS).sum(1),
            np.tile(votes, (2, 1)),
            columns_of(signals, names),
        )
    )
    priors = [
        Prior(0, 0.1),
        Prior(1, 0.1, least=0),
        *[Prior(0, 1, least=0)] * len(_VOTES),
        *map(_prior, names),
    ]
    start, trick, *rest = regress(
        inputs,
        np.tile(is_spam, 2),
        np.concatenate((weights * (1 - _UNCHECKED_SHARE), weights * _UNCHECKED_SHARE)),
        priors,
        columns_of(signals, list(settled)) @ list(settled.values()),
    ).tolist()
    found = dict(zip((*_VOTES, *names), rest, strict=True))
    found |= {name: max(found[name] + trick, 0) for name in TRICKS}
    rounded = {name: round(weight, 2) for name, weight in (settled | found).items()}
    return Formula(
        {name: rounded[name] for name in SIGNALS if rounded.get(name)},
        Reading(round(start, 2), {name: rounded[name] for name in _VOTES}),
    )


def _signals(row: Row, view: View, evidence: Evidence) -> dict[str, float]:
    return signals_of(row.features, history_of(row.keys, evidence, (), lambda key: 0), evidence, view.shipped)


def _prior(signal: str) -> Prior:
    if signal in TRICKS:
        return Prior(0, _TRICK_FIRMNESS, -math.inf, math.inf)
    effect = SIGNALS[signal].effect
    return Prior(-1 if effect is Effect.LOWERS else 0, 1, *effect.value)


def _write(folder: Path, model: Model) -> None:
    write_model(folder, model, "shipped", {})
    # A site's models are private, but these must be readable by the service user.
    folder.chmod(0o755)
    for file in folder.iterdir():
        file.chmod(0o644)


if __name__ == "__main__":
    main()
