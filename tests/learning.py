"""What the tests of learning share: the commands run in this process, and mail as we deliver it."""

import time

from click.testing import CliRunner

from harness import samples
from spamd.cli import ctl
from spamd.config import load_config
from spamd.config.fields import DAY
from spamd.engine import Engine, Envelope
from spamd.mail.identity import identity
from spamd.model.folder import ModelFolder
from spamd.store.database import reading
from spamd.store.lessons import count_labels
from spamd.training.nightly import Observer, train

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
    return f"Delivered-To: alice@example.org\n{flag}X-Spam-Status: {status}\n".encode() + raw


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

    def night(self, ham=(), spam=(), days_later=0):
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

    def label(self, raw):
        with reading(self.site.state_dir) as db:
            row = db.execute(
                "SELECT label, trusted FROM labels WHERE identity = ?", (identity(raw),)
            ).fetchone()
        return row and (row[0] if row[1] else f"{row[0]}, in our opinion")

    def counts(self):
        with reading(self.site.state_dir) as db:
            return count_labels(db)

    def decide(self, raw, recipient="alice@example.org"):
        engine = Engine.from_state(self.config)
        return engine.decide(engine.read(raw), Envelope("", (recipient,)))

    def _count(self):
        self.messages_read += 1
