"""What the tests of learning share: the commands run in this process, and mail as we deliver it."""

import time
from contextlib import closing
from email.utils import formatdate

from click.testing import CliRunner

from harness import samples
from spamd.cli import ctl
from spamd.config import load_config
from spamd.config.fields import DAY
from spamd.engine import Engine, Envelope
from spamd.learning.labels import latest_labels, people
from spamd.mail.identity import identity
from spamd.model.folder import ModelFolder
from spamd.recipients import Directory
from spamd.store.database import reading
from spamd.store.events import Authority, Reason, all_events, count_pending, events_about
from spamd.training.run import Observer, train

NEWSLETTER = (
    "Dear neighbours, here is the allotment bulletin number {}. The water will be turned on again soon, "
    "so please check your hoses and taps. Compost is delivered to the north gate. Dogs must stay on the "
    "paths. The committee thanks everyone who helped to mend the shed."
)


def newsletter(number, sender="bulletin@allotments.example"):
    return samples.message(f"Bulletin {number}", NEWSLETTER.format(number), sender)


def delivered(raw, verdict, score=1.0):
    answer, flag = ("Yes", "X-Spam-Flag: YES\n") if verdict == "spam" else ("No", "")
    status = f"{answer}, score={score} required=2.2 tests=none\n\tprobability=0.7 model=0001 id=0a1b"
    received = f"Received: by mx.example.org; {formatdate()}"
    return f"Delivered-To: alice@example.org\n{received}\n{flag}X-Spam-Status: {status}\n".encode() + raw


class Learner:
    def __init__(self, site):
        self.site = site
        self.folder = site.folder
        self.problems = []
        self.messages_read = 0
        self._folders = 0

    @property
    def config(self):
        return load_config(self.site.config_path)

    @property
    def models(self):
        return ModelFolder(self.site.state_dir)

    def saved(self, messages):
        self._folders += 1
        return samples.write_folder(self.folder / f"saved-{self._folders}", messages)

    def train(self, ham=(), spam=(), days_later=0):
        """`ham` and `spam` are each a path or a list of messages."""
        self.problems, self.messages_read = [], 0
        ham, spam = (
            [self.saved(mail) if isinstance(mail, list) else mail] if mail else [] for mail in (ham, spam)
        )
        observer = Observer(self.problems.append, self._count)
        return train(self.config, ham, spam, observer, lambda: time.time() + days_later * DAY)

    def ctl(self, *arguments, input=None):
        words = ["--config", *map(str, (self.site.config_path, *arguments))]
        done = CliRunner().invoke(ctl.command, words, input=input, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    def learn(self, label, raw, *options):
        return self.ctl("learn", label, *options, "-", input=raw).removeprefix("-: ").strip()

    def _labels(self):
        """The latest of those with most authority, whomever they count for."""
        with reading(self.site.state_dir) as db:
            events = all_events(db)
        latest = latest_labels(events, people(Directory(self.config), {event.user for event in events}))
        given = [
            each for each in latest if each.authority > Authority.AUTOLEARN and each.reason != Reason.UNFILED
        ]
        return {each.identity: each.label for each in sorted(given, key=lambda each: each.authority)}

    def label(self, raw):
        """What people have said of it, or where they have left it."""
        return self._labels().get(identity(raw))

    def reasons(self, raw):
        """What the last run made of each event about it."""
        with reading(self.site.state_dir) as db:
            return [event.reason for event in events_about(db, identity(raw)) if event.reason != "replaced"]

    def counts(self):
        """Real, spam, and pending review."""
        spam = [label == "spam" for label in self._labels().values()]
        with reading(self.site.state_dir) as db:
            return spam.count(False), spam.count(True), count_pending(db)

    def decide(self, raw, recipient="alice@example.org", evidence=None):
        with closing(Engine.from_state(self.config)) as engine:
            return engine.decide(raw, Envelope("", (recipient,), evidence=evidence))

    def _count(self):
        self.messages_read += 1
