"""Start, reload, watchdog and stop, as systemd and an admin see them."""

import grp
import os
import signal
import socket
import stat
from collections import Counter
from pathlib import Path

import pytest

from harness import samples
from harness.daemon import Daemon
from harness.postfix import Postfix
from harness.processes import running, wait_until
from harness.rig import body_of, headers_of, rigged, status_of
from harness.sendmail import Sendmail
from harness.traffic import count_numbers, send_many
from spamd.config import load_config
from spamd.model.folder import ModelFolder
from spamd.quarantine.tokens import TOKEN_HEADER, tokens_of

HAM = samples.ham(1, seed=7)[0]
GTUBE = samples.gtube()


@pytest.fixture
def systemd(scratch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(str(scratch / "notify"))
        notices.settimeout(30)
        yield notices


def next_state(systemd):
    while (notice := systemd.recv(200).decode()) == "WATCHDOG=1":
        pass
    return notice.split("\n")[0]


def socket_path(site):
    return Path(site.socket.removeprefix("unix:"))


def test_systemd_hears_of_readiness_reload_and_stop(site, systemd):
    with Daemon(site, env={"NOTIFY_SOCKET": systemd.getsockname()}) as daemon:
        assert next_state(systemd) == "READY=1"
        assert systemd.recv(200) == b"WATCHDOG=1"
        daemon.process.send_signal(signal.SIGHUP)
        assert [next_state(systemd), next_state(systemd)] == ["RELOADING=1", "READY=1"]
        daemon.process.terminate()
        assert next_state(systemd) == "STOPPING=1"
        assert daemon.process.wait(30) == 0

    assert not socket_path(site).exists()
    assert "fault=" not in daemon.log()


def test_a_hung_milter_process_starves_the_watchdog_and_is_replaced(trained_site, systemd, as_root):
    trained_site.configure(milter={"deadline_seconds": 1}, dns={"timeout_seconds": 1})
    with rigged(trained_site, env={"NOTIFY_SOCKET": systemd.getsockname()}) as rig:
        wait_until(lambda: rig.processes("front"), "a milter process")[0].suspend()

        systemd.settimeout(1.5)
        with pytest.raises(TimeoutError):
            while "front_hung" not in rig.daemon.log():
                systemd.recv(200)

        assert status_of(rig.deliver(HAM))["spam"] == "No"
        rig.await_fault("front_hung")
        systemd.settimeout(30)
        assert systemd.recv(200) == b"WATCHDOG=1"


def test_a_milter_process_that_hangs_on_the_disk_is_replaced_and_the_mail_delivered(trained_site, as_root):
    trained_site.configure(milter={"deadline_seconds": 0.5}, dns={"timeout_seconds": 1})
    with rigged(trained_site) as rig:
        # Reading a pipe that nobody writes is as slow as a dead disk.
        claim = tokens_of(load_config(trained_site.config_path)) / ("0" * 32)
        claim.parent.mkdir(parents=True, exist_ok=True)
        os.mkfifo(claim)

        assert body_of(rig.deliver(f"{TOKEN_HEADER}: {claim.name}\n".encode() + HAM)) == body_of(HAM)
        rig.await_fault("front_hung")


@pytest.mark.parametrize(("kind", "stop"), [(Postfix, signal.SIGTERM), (Sendmail, signal.SIGINT)])
def test_a_stop_finishes_the_mail_in_flight(trained_site, as_root, kind, stop):
    with rigged(trained_site, kind) as rig, rig.mta.connect(), rig.mta.connect() as smtp:
        smtp.mail("sender@example.net")

        os.killpg(rig.daemon.process.pid, stop)
        rig.await_log("stopping")

        assert status_of(rig.deliver(HAM))["spam"] == "No"
        smtp.rcpt("alice@example.org")
        assert smtp.data(GTUBE.replace(b"\n", b"\r\n"))[0] == 250
        assert rig.daemon.process.wait(60) == 0
        assert (len(rig.held()), rig.mta.delivered()) == (1, [])
        assert rig.held()[0].record.id in rig.site.ctl("explain", rig.held()[0].record.id).stdout


def test_a_stalled_client_cannot_hold_up_a_stop_nor_lose_its_mail(trained_site, as_root):
    trained_site.configure(milter={"drain_seconds": 0.2, "deadline_seconds": 0.2}, dns={"timeout_seconds": 1})
    with rigged(trained_site) as rig, rig.mta.connect() as smtp:
        smtp.mail("sender@example.net")

        rig.daemon.process.terminate()

        assert rig.daemon.process.wait(30) == 0
        smtp.rcpt("alice@example.org")
        assert smtp.data(HAM.replace(b"\n", b"\r\n"))[0] == 250
        assert len(rig.mta.delivered()) == 1


def test_a_bad_config_on_reload_keeps_the_old_one(trained_site, as_root):
    trained_site.configure(profile="cautious")
    with rigged(trained_site) as rig:
        trained_site.configure(profile="aggressive", polcy={})

        rig.daemon.process.send_signal(signal.SIGHUP)

        rig.await_fault("config")
        assert "polcy" in rig.daemon.log()
        assert headers_of(rig.deliver(GTUBE))["X-Spam-Flag"] == "YES"


def test_the_socket_and_the_state_folder_change_only_with_a_restart(trained_site, as_root):
    with rigged(trained_site) as rig:
        rig.reload(state_dir=trained_site.folder / "other", profile="cautious")

        assert "until a restart" in rig.daemon.log()
        assert status_of(rig.deliver(GTUBE))["model"] != "none"
        assert not (trained_site.folder / "other").exists()


def test_swaps_and_reloads_under_load_drop_nothing(trained_site, as_root):
    models = ModelFolder(trained_site.state_dir)
    versions = [models.active(), models.publish(models.load(models.active()))]

    def disturb(number):
        if number % 50 == 25:
            models.activate(versions[number // 50 % 2])
            rig.daemon.process.send_signal(signal.SIGHUP)

    with rigged(trained_site) as rig:
        send_many(rig.mta, samples.ham(20, seed=7), 400, connections=8, after_each=disturb)

        copies = rig.mta.delivered()
        assert count_numbers(copies) == Counter(range(400))
        assert {status_of(copy)["model"] for copy in copies} == set(versions)
        assert "fault=" not in rig.daemon.log()
        wait_until(
            lambda: len(rig.processes("scorer")) == max(len(os.sched_getaffinity(0)), 2), "old scorers to go"
        )


def test_a_second_daemon_is_refused_and_the_first_goes_on(site):
    with Daemon(site):
        second = site.run("spamd-milter", check=False, timeout=60)

        assert second.returncode == os.EX_UNAVAILABLE
        assert f"cannot listen on {site.socket}: Address already in use" in second.stderr
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(socket_path(site)))


def test_a_file_in_the_sockets_place_is_left_alone(site):
    socket_path(site).write_text("precious")

    assert site.run("spamd-milter", check=False, timeout=60).returncode == os.EX_UNAVAILABLE
    assert socket_path(site).read_text() == "precious"


def test_the_socket_is_open_to_its_group_alone(site, systemd):
    group = grp.getgrnam("mail") if os.geteuid() == 0 else grp.getgrgid(os.getegid())
    site.configure(milter={"socket_group": group.gr_name, "socket_access": "group"})

    with running(site.argv("spamd-milter"), site.folder / "log", {"NOTIFY_SOCKET": systemd.getsockname()}):
        assert next_state(systemd) == "READY=1"
        status = socket_path(site).stat()

    assert (stat.S_IMODE(status.st_mode), status.st_gid) == (0o660, group.gr_gid)
