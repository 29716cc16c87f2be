"""Two daemons, each behind its own Postfix, on one PostgreSQL."""

import json
import re
import shutil
from functools import partial

from harness import samples
from harness.mta import DOMAIN
from harness.postfix import Postfix
from harness.postgres import PASSWORD, Line
from harness.processes import scratch_folder, wait_until
from harness.rig import rigged, status_of
from harness.site import Site
from spamd.config import load_config
from spamd.quarantine.index import Index, Selection


def test_the_second_host_filters_while_cut_off_and_its_mail_outlives_it(trained_site, postgres):
    url, first = postgres.empty_database(), trained_site
    first.configure(database=url, quarantine={"min_free_megabytes": 0})
    first.ctl("move")

    def held():
        return [
            json.loads(row)["id"] for row in first.ctl("quarantine", "list", "--json").stdout.splitlines()
        ]

    with rigged(first) as one, scratch_folder() as folder, Line(postgres) as line:
        second = Site(folder, database=line.url(url), quarantine={"min_free_megabytes": 0})
        with rigged(second) as two:
            two.await_log(" in use")
            first.ctl("allow", "add", "friend@example.net")
            from_friend = samples.message(sender="friend@example.net")
            wait_until(lambda: "ALLOW_LIST" in status_of(two.deliver(from_friend))["tests"], "the entry")

            with line.cut():
                assert "ALLOW_LIST" in status_of(two.deliver(from_friend))["tests"]
                assert two.mta.send(samples.gtube()).code == 250
                wait_until(lambda: any(second.state_dir.glob("backlog/[0-9]*")), "decisions on the disk")
                two.await_metric("spamd_unshared_messages", 1)
                two.kill("supervisor")
                assert held() == []
            (message_id,) = wait_until(held, "the host to catch up")
            status = second.ctl("status").stdout
            assert f"{first.state_dir}, release" in status
            assert PASSWORD not in two.daemon.log() + status
        shutil.rmtree(second.state_dir)

        assert "GTUBE" in first.ctl("quarantine", "show", message_id).stdout
        explained = first.ctl("explain", message_id).stdout
        assert f"When {message_id} arrived" in explained
        assert "As it would be scored now" in explained
        first.ctl("quarantine", "release", message_id)
        assert len(one.mta.delivered()) == 1


def test_a_release_from_a_host_that_only_relays_passes_the_next_host_unchanged_only(trained_site, postgres):
    url, first = postgres.empty_database(), trained_site
    first.configure(database=url, quarantine={"min_free_megabytes": 0})
    first.ctl("move")
    spam = samples.gtube() + b"a line that Postfix folds " * 50 + b"\n"
    with rigged(first) as one, scratch_folder() as folder:
        second = Site(folder, database=url, quarantine={"min_free_megabytes": 0})
        # What it would relay ends in a mailbox, from which we carry it on.
        relaying = {"virtual_mailbox_domains": "", "relay_domains": DOMAIN, "relay_transport": "outside"}
        with rigged(second, partial(Postfix, settings=relaying)) as two:
            two.await_log(" in use")
            two.mta.send(spam)
            (held,) = wait_until(
                lambda: list(Index(load_config(second.config_path)).entries(Selection())), "it"
            )
            second.ctl("quarantine", "release", held.id)
            (relayed,) = two.mta.delivered()

        relayed = re.sub(rb"(?m)^(Delivered-To|X-Original-To|Return-Path):.*\n", b"", relayed)
        copy = one.deliver(relayed.replace(b"folds a line", b"folds\n a line"))
        assert b"X-Quarantine-Claim" in relayed
        assert not re.search(rb"X-Quarantine-Claim|X-Spam-", copy)

        one.mta.send(relayed, recipients=[f"bob@{DOMAIN}"])
        one.mta.send(relayed + b"and more\n")
        for added in (
            b"Subject: Buy",
            b"From: <a@example.net>",
            b"Content-Type: text/x",
            b"X-Spam-Status: No",
        ):
            one.mta.send(added + b"\n" + relayed)
        assert one.mta.delivered() == []
