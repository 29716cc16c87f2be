"""A phishing campaign, the real notice that it copies, and the decision log as the daemon fills it."""

import time

from harness import samples
from spamd.engine import Decision
from spamd.features import extract
from spamd.mail.identity import identity
from spamd.metrics.decision_log import DecisionLog, LoggedDecision, Particulars
from spamd.metrics.fingerprint import Fingerprint
from spamd.policy.actions import Action
from spamd.sender.evidence import Evidence

NAMES = "Ada Ben Chiara Dmitri Elif Farid Greta Hiro".split()
NOTICE = (
    "Hello {name}, our driver called at {number}:15 on Monday and found nobody in. Your parcel {number}407 "
    "is now at the depot, where we keep it for {number} days. Choose a new day for the delivery at {link} or "
    "come to the desk with this note. Thank you for your patience."
)
ORIGINAL = samples.message(
    "Olga, your parcel 77 is waiting",
    NOTICE.format(name="Olga", number=77, link="https://www.post.example/track"),
    "Post <depot@post.example>",
)


def phish(number, link="https://pay.parcel-fee.example/", sender=None, **headers):
    name = NAMES[number % len(NAMES)]
    return samples.message(
        f"{name}, your parcel {number} is waiting",
        NOTICE.format(name=name, number=number, link=f"{link}{number}"),
        sender or f"Depot <desk{number}@host{number}.example>",
        headers={"Message-ID": f"<{number}@parcel-fee.example>", **headers},
    )


def decided(name, raw, to=("ann@example.org",), client="", proven=False, signals=(), ago=0):
    parsed, evidence = extract(raw), Evidence(from_authenticated=proven)
    decision = Decision("ham", Action.ACCEPT, evidence=evidence, signals=dict.fromkeys(signals, 0.0))
    about = Particulars(
        "", to, client, "", parsed.sender, parsed.message_id, fingerprint=Fingerprint.of(parsed)
    )
    return LoggedDecision(name, time.time() - ago, identity(raw), decision, "accept", about)


def log(config, *decisions):
    written = DecisionLog()
    for each in decisions:
        written.append(each)
    written.flush(config, time.time())
