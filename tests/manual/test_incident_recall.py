"""The lines under "Take delivered mail back", on Postfix and Dovecot, from a new site's settings."""

import re
import shutil

from harness import samples
from harness.daemon import Daemon
from harness.dovecot import MAIL_USER, Dovecot
from harness.manual import shown
from harness.postfix import Postfix
from harness.processes import wait_until
from tests.manual.test_commands import Shell
from tests.metrics.campaigns import ORIGINAL, phish

USERS = [f"{name}@example.org" for name in ("ann", "bob", "carol", "dave", "erin", "fred")]
ANN, BOB, CAROL, DAVE, ERIN, FRED = USERS
ODD_FOLDER = "-u * $(x)"


def test_a_campaign_is_reported_recalled_caught_and_put_back(as_root, learner):
    site = learner.site
    site.configure(training={"mail_users": [MAIL_USER]}, milter={"socket_access": "everyone"})
    with (
        Dovecot(site) as dovecot,
        Daemon(site) as daemon,
        Postfix(site.folder, [site.socket], lmtp=dovecot.lmtp_port) as postfix,
    ):
        shutil.chown(postfix.mail_dir, MAIL_USER)
        sh, sent = Shell(site, dovecot.env), []

        def deliver(*mail):
            for raw, *recipients in mail:
                assert postfix.send(raw, recipients=recipients, client="203.0.113.9").code == 250
                sent.append(raw)
            postfix.wait_idle()
            wait_until(lambda: learner.ctl("find", "--json").count("\n") == len(sent), "the decision log")

        def numbers(mailbox):
            subjects = {user: " ".join(dovecot.subjects(user, mailbox)) for user in USERS}
            return {
                user: sorted(map(int, re.findall(r"\d+", text))) for user, text in subjects.items() if text
            }

        same_id = samples.message("Minutes 99", headers={"Message-ID": "<4@parcel-fee.example>"})
        deliver(*((phish(number), USERS[number]) for number in range(4)), (phish(4), ERIN, FRED))
        deliver((same_id, ERIN), (ORIGINAL, FRED))
        for number in range(3):
            dovecot.move(USERS[number], f"parcel {number}", "INBOX", "Junk")
        with dovecot.session(DAVE) as imap:
            imap.create(f'"{ODD_FOLDER}"')
            imap.select("INBOX")
            imap.store("1", "+FLAGS", "\\Seen")
        dovecot.move(DAVE, "parcel 3", "INBOX", f'"{ODD_FOLDER}"')

        (first,) = re.findall(r"3 users have .* spamdctl recall (\w+) --similar", learner.ctl("status"))
        assert daemon.metric("spamd_reported_campaign_users", id=first) == 3
        named = {"ID": first}
        assert sh(shown("incidents", "spamdctl find --link")).count(" id ") == 2 * 5
        assert (
            sh(shown("incidents", "spamdctl find --client").replace("today", "yesterday")).count("From") == 7
        )
        assert sh(shown("incidents", "spamdctl find --like"), named).count("  To  ") == 6

        listed = sh(shown("incidents", "spamdctl recall ID --similar"), named)
        assert re.search(rf"{ANN} +Junk, unread: stays there\n", listed), listed
        assert f"{DAVE}   {ODD_FOLDER}, read\n" in listed
        assert f"5 messages for 6 users.\nMarked as read by 1 user: {DAVE}\n" in listed
        assert numbers("INBOX") == {ERIN: [4, 99], FRED: [4, 77]}

        deliver((phish(5), DAVE))
        applied = sh(shown("incidents", "spamdctl recall ID --similar --apply"), named)
        assert "Moved 3 copies to Junk, and learned 5 messages as spam.\nLeft alone: 1 message" in applied
        assert numbers("INBOX") == {DAVE: [5], ERIN: [99], FRED: [77]}
        assert "Moved 1 copy" in sh(shown("incidents", "spamdctl recall ID --similar --apply"), named)
        assert "campaign" not in learner.ctl("status")

        deliver((phish(6), ERIN), (ORIGINAL.replace(b"77", b"78"), FRED))
        assert numbers("INBOX") == {ERIN: [99], FRED: [77, 78]}
        assert numbers("Junk") == {ANN: [0], BOB: [1], CAROL: [2], DAVE: [3, 5], ERIN: [4, 6], FRED: [4]}

        assert "Moved 4 copies back, and took back 6 labels" in sh(
            shown("incidents", "spamdctl recall ID --undo"), named
        )
        deliver((phish(7), ERIN))
        assert numbers("INBOX") == {DAVE: [5], ERIN: [4, 7, 99], FRED: [4, 77, 78]}
        assert dovecot.subjects(DAVE, f'"{ODD_FOLDER}"') == ["Dmitri, your parcel 3 is waiting"]
