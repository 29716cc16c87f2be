import re
import shutil
import subprocess

import pytest

from harness import CHECKOUT, samples
from harness.debian import ARCHITECTURE, unpack
from harness.dns import DnsServer, txt
from harness.postfix import Postfix
from harness.processes import output_of, running, wait_for_server, wait_until


@pytest.fixture(scope="module")
def analyze():
    package = unpack("systemd", "libsystemd-shared")
    env = {"LD_LIBRARY_PATH": f"{package.library_path}:{package.root}/usr/lib/{ARCHITECTURE}/systemd"}
    return lambda *arguments: output_of([package.root / "usr/bin/systemd-analyze", *arguments], env=env)


@pytest.mark.parametrize("name", ["spamd-milter.service", "spamd-train.service", "spamd-web.service"])
def test_the_services_are_hardened(analyze, name):
    report = analyze("security", "--offline=true", CHECKOUT / "systemd" / name)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2.0


def test_the_timer_fires_every_night(analyze):
    calendar = re.search(r"OnCalendar=(.*)", (CHECKOUT / "systemd/spamd-train.timer").read_text())[1]
    assert "Normalized form: *-*-* 03:15:00" in analyze("calendar", calendar)


def test_a_reload_begins_with_a_command_that_fails_on_a_wrong_config(site):
    unit = (CHECKOUT / "systemd/spamd-milter.service").read_text()
    argv = [*site.argv("spamd-milter"), re.search(r"(?m)^ExecReload=.* (\S+)$", unit)[1]]
    assert subprocess.run(argv, timeout=120).returncode == 0
    site.config_path.write_text("policy: {}\npolicy: {}\n")
    refused = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert (refused.returncode, "line 2" in refused.stderr) == (78, True)


def permitted_calls(analyze, unit):
    groups = {
        block.split()[0]: re.findall(r"(?m)^ +([@\w-]+)$", block)
        for block in analyze("syscall-filter").split("\n\n")
        if block.strip()
    }

    def calls(names):
        return {call for name in names for call in (calls(groups[name]) if name in groups else [name])}

    permitted = set()
    for denies, names in re.findall(r"(?m)^SystemCallFilter=(~?)(.*)", unit):
        permitted = permitted - calls(names.split()) if denies else permitted | calls(names.split())
    return permitted


def test_the_unit_permits_what_the_daemon_does_to_check_a_sender_and_read_aliases(analyze, site, as_root):
    unit = (CHECKOUT / "systemd/spamd-milter.service").read_text()
    dns = DnsServer(site.folder, [txt("example.net", "v=spf1 -all")])
    mta = Postfix(site.folder, [site.socket], settings={"virtual_alias_maps": "inline:{a@example.org=bob}"})
    site.configure(dns={"resolvers": [dns.address]}, policy={"mta_config": mta.config_dir / "main.cf"})
    site.configure(milter={"socket_access": "everyone", "socket": f"unix:{site.folder}/state/m.sock"})
    site.configure(spamc={"listen": f"unix:{site.folder}/state/s.sock"})
    mta.run("postconf", "-e", f"smtpd_milters={site.socket}")
    site.state_dir.mkdir()
    shutil.chown(site.state_dir, "games")
    strace, trace = unpack("strace"), site.state_dir / "trace"
    argv = [strace.root / "usr/bin/strace", "-DD", "-fqqo", trace, *site.argv("spamd-milter", user="games")]
    env = mta.env | {"LD_LIBRARY_PATH": f"{strace.library_path}:{mta.env['LD_LIBRARY_PATH']}"}
    log = site.folder / "daemon.log"
    with dns, mta, running(argv, log, env, user="games", group="games", extra_groups=[], cwd="/") as daemon:
        wait_for_server(daemon, site.state_dir / "m.sock", log)
        assert mta.send(samples.message()).code == 250
        assert b"spf=fail" in mta.delivered()[0]
        spamc = unpack("spamc", "procmail", "maildrop").root / "usr/bin/spamc"
        for options, reply in (((), "X-Spam-Status"), (("-L", "ham"), "successfully")):
            argv = [spamc, "-U", site.state_dir / "s.sock", *options]
            assert reply in output_of(argv, input=samples.message().decode())
        wait_until(lambda: "AF_NETLINK" in trace.read_text(), "Postfix's tools to run")
    done = trace.read_text()
    # Only libmilter listens on the milter's socket, so whoever can connect to it finds the daemon ready.
    sockets = re.findall(r"(?m)^(\d+) +(?:bind\(.*(m\.sock)|(listen)\()", done)
    steps = [bound or heard for pid, bound, heard in sockets if pid == sockets[0][0]]
    assert steps == ["m.sock", "listen", "m.sock", "listen"]  # The first to listen is the socket for spamc.
    # OpenBLAS tries mbind, and does without.
    assert set(re.findall(r"(?m)^\d+ +(\w+)\(", done)) - permitted_calls(analyze, unit) <= {"mbind"}
    assert set(re.findall(r"socket\((AF_\w+)", done)) <= set(
        re.search("RestrictAddressFamilies=(.*)", unit)[1].split()
    )
    assert "PROT_WRITE|PROT_EXEC" not in done
    assert not re.search("PrivateNetwork|IPAddressDeny", unit)
