import sys

import pytest

from harness.processes import output_of
from tests.learning.learner import newsletter


@pytest.mark.parametrize(
    ("mailbox", "label"),
    [
        ("Roskakori", None),
        ("INBOX.Itens excluídos", None),
        ("[Gmail]/ゴミ箱/2025", None),
        ("Indésirables", None),
        ("INBOX", "ham"),
        ("Projects/Trashcan design", "ham"),
    ],
)
def test_a_move_out_of_junk_makes_mail_real_unless_it_is_thrown_away(learner, mailbox, label):
    learner.learn("ham", newsletter(1), "--user", "alice", "--moved-to", mailbox)
    assert learner.label(newsletter(1)) == label


def test_handing_a_label_to_the_daemon_loads_no_numpy():
    """Dovecot starts the command for each message that is moved."""
    script = "import sys, spamd.cli.learn; print('numpy' in sys.modules)"
    assert output_of([sys.executable, "-c", script]).strip() == "False"
