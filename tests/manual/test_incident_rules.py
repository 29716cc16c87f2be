"""The lines under "Block this now", on Postfix, from a new site's settings."""

import email
import email.policy
import json

from harness import samples
from harness.manual import shown, shown_block
from harness.mta import delivered_to
from harness.processes import wait_until
from harness.rig import rigged, status_of
from tests.mail.test_files import mail, part, zipped
from tests.manual.test_commands import ANN, BOB, Shell, configure

CAROL = "carol@example.org"
PHISH = samples.message("Your pаrcel is WAITING", "Pay at https://pay.parcel-fee.example/now")


def test_an_attack_is_blocked(as_root, learner):
    site = learner.site
    site.configure(
        policy={"harshest_action": "tag", "never_filter": [CAROL], "block": ["pest.example"]},
        quarantine={"min_free_megabytes": 0, "digest": False, "digest_from": CAROL},
    )
    (site.folder / "phish.eml").write_bytes(PHISH)
    samples.write_maildir(site.folder / "Maildir", samples.ham(3))
    sh = Shell(site)
    assert sh(shown("incidents", "spamdctl rule test --subject")).endswith("1 of 4 messages matched.\n")
    assert "will only tag" in sh(shown("incidents", "spamdctl rule add parcel"))
    sh(shown("incidents", "spamdctl rule add our-scanner"))
    assert "quarantine by parcel" in sh(shown("incidents", "spamdctl rule test phish.eml"))

    with rigged(site) as rig:
        status = status_of(rig.deliver(PHISH))
        assert (status["spam"], status["tests"].split(",")[:2]) == ("Yes", ["RULE:parcel", "CAPPED"])

        configure(site, shown_block("incidents", "policy:\n  harshest_rule_action"))
        rig.reload(policy={"harshest_action": "quarantine"})
        rig.mta.send(PHISH, recipients=[ANN, BOB, CAROL])
        assert [delivered_to(copy) for copy in rig.mta.delivered()] == [CAROL]
        rig.mta.clear()
        held = rig.held()[0].record.id
        rig.await_log(" rules=parcel ", 2)
        rig.await_metric("spamd_rule_hits_total", 2, rule="parcel")
        wait_until(lambda: "parcel: 2 hits" in sh(shown("incidents", "spamdctl rule list")), "the hits")
        assert "it matches the admin's rule parcel" in learner.ctl("explain", held)

        rig.mta.send(samples.message("A pest", sender="a@pest.example"), recipients=[ANN])
        assert learner.ctl("quarantine", "digest") == f"{CAROL}: told of 2\n"
        (digest,) = rig.mta.delivered()
        text = email.message_from_bytes(digest, policy=email.policy.default).get_body("plain").get_content()
        assert all(each in text for each in (held, "Held by: parcel", "Held by: the block list"))
        rig.mta.clear()
        learner.ctl("quarantine", "release", held, "--recipient", BOB)
        assert [delivered_to(copy) for copy in rig.mta.delivered()] == [BOB]

        sh(shown("incidents", "spamdctl rule add disk-images"))
        image = mail(part("scan.zip", zipped({"scan.img": b"1"})), part("large.txt", bytes(300_000)))
        wait_until(lambda: rig.mta.send(image).code == 550, "the new rule to hold")
        sh(shown("incidents", "spamdctl rule remove"))
        listed = [json.loads(line)["name"] for line in learner.ctl("rule", "list", "--json").splitlines()]
        assert listed == ["disk-images", "our-scanner"]

        rig.reload(milter={"shadow": True})
        copy = rig.deliver(image)
        assert "RULE:disk-images" in status_of(copy, "X-Spamd-Milter-Status")["tests"]
