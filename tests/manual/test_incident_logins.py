"""A hijacked account on real Postfix with real SMTP AUTH, default settings and the shipped weights."""

import pytest

from harness import samples
from harness.manual import shown
from harness.mta import submit
from harness.processes import scratch_folder, wait_until
from harness.rig import headers_of, status_of
from harness.site import Site
from harness.submission import logged_in, rigged_for_logins, strangers
from spamd.store.database import database_path
from tests.learning.learner import newsletter
from tests.manual.test_commands import Shell

PHISH = (
    "Dear user, your account has been suspended. Click here and confirm your password now, or your mailbox "
    "will be closed: http://secure-login.example.top/verify"
)


@pytest.fixture(scope="module")
def rig(as_root):
    with scratch_folder() as folder, rigged_for_logins(Site(folder)) as rig:
        yield rig


def send(rig, login, recipients, raw=None):
    with logged_in(rig, login) as smtp:
        return submit(smtp, raw or phish(login), login, recipients)


def phish(login):
    return samples.message("Urgent: verify your account", PHISH, login, "reader0@strangers.example")


def alert_about(rig, login):
    def find():
        return next(
            (raw for raw in rig.mta.delivered("postmaster@example.org") if login.encode() in raw), None
        )

    return wait_until(find, f"an alert about {login}")


def is_trusted(rig, address):
    rig.mta.clear()
    return "PRIOR_CORR" in status_of(rig.deliver(samples.message(sender=address), sender=address))["tests"]


def test_the_manuals_steps(rig):
    sh, ann = Shell(rig.site), "ann@example.org"
    with logged_in(rig, ann) as smtp:
        assert submit(smtp, phish(ann), ann, strangers(1)).code == 250
        wait_until(lambda: is_trusted(rig, *strangers(1)), "the first recipient to be trusted")
        replies = [submit(smtp, phish(ann), ann, strangers(7, 1 + 7 * number)) for number in range(10)]

    assert [reply.code for reply in replies] == [250] * 7 + [451] * 3
    assert replies[-1].text.endswith("ask postmaster@example.org")
    assert headers_of(alert_about(rig, ann))["Subject"] == f"Login {ann} is frozen"
    rig.await_metric("spamd_logins", 1, state="frozen")
    assert f"spamdctl user thaw {ann}" in " ".join(rig.site.ctl("status", check=False).stdout.split())
    assert not is_trusted(rig, *strangers(1))
    assert "Recipients of spam:   57" in sh(shown("incidents", "spamdctl find --from ann"))
    assert "is frozen" in sh(shown("incidents", "spamdctl user freeze"))
    assert send(rig, "ANN@example.org", strangers(1), newsletter(1, ann)).code == 451

    sh(shown("incidents", "spamdctl user thaw"))

    rig.mta.clear()
    assert send(rig, ann, ["kim@example.com"]).code == 250
    assert b"X-Spam" not in rig.mta.delivered("kim@example.com")[0] and not rig.held()


def test_one_spam_to_many_reaches_nobody_and_the_refusal_names_the_contact(rig):
    with rig.borrowed():
        rig.reload(outgoing={"contact": "the 100% help desk"})
        reply = send(rig, "bob@example.org", ["kim@example.org", *strangers(200)])
        assert reply.code == 451 and reply.text.endswith("ask the 100% help desk")
        assert not rig.mta.delivered("kim@example.org")


def test_a_newsletter_from_a_new_login_passes_and_raises_an_alert(rig):
    carol = "carol@example.org"
    assert send(rig, carol, strangers(500), newsletter(1, carol)).code == 250
    assert b"It is not frozen" in alert_about(rig, carol).replace(b"=\n", b"")
    rig.await_metric("spamd_logins", 1, state="unusual")
    assert send(rig, carol, strangers(1)).code == 250


def test_mail_passes_when_its_score_comes_too_late(rig):
    with rig.borrowed():
        rig.reload(milter={"deadline_seconds": 0.000001})
        assert send(rig, "dan@example.org", strangers(60)).code == 250
        rig.await_log("fault=scorer_")


def test_mail_passes_when_the_database_is_damaged(rig):
    """This comes last, since it leaves the database so."""
    damaged = rig.site.folder / "damaged"
    damaged.write_bytes(b"no database" * 1000)
    for path in rig.site.state_dir.glob("spamd.sqlite-*"):
        path.unlink()
    damaged.replace(database_path(rig.site.state_dir))

    assert send(rig, "eve@example.org", strangers(60)).code == 250
    rig.await_log("passed without a limit")
