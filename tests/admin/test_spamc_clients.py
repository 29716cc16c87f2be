import pytest
import yaml

from harness import samples
from harness.daemon import Daemon
from harness.site import Site
from spamd.config.daemon import SpamcSection


@pytest.mark.parametrize("listen", ["0.0.0.0:9783", "[::]:9783", "192.0.2.1:9783", "mx.example.org:9783"])
def test_a_public_listener_needs_a_list_of_clients(listen):
    with pytest.raises(ValueError, match=r"spamc\.clients"):
        SpamcSection(listen)
    assert SpamcSection(listen, ("192.0.2.0/24",)).address().port == 9783


def test_a_site_with_only_exim_is_set_up_trained_and_examined(scratch, as_root):
    site = Site(scratch / "etc/spamd-milter")
    site.config_path.unlink()
    exim_config = scratch / "etc/exim.conf"
    exim_config.write_text("spamd_address = 127.0.0.1 783\n")
    (scratch / "run/systemd/system").mkdir(parents=True)
    maildir = samples.write_maildir(scratch / "home/alice/Maildir", samples.ham(60))
    samples.write_maildir(maildir / ".Junk", samples.spam(30))
    there = ("--root", scratch, "--user", "root")

    setting = f"spamd_address = {scratch}/run/spamd-milter/spamc.sock"
    assert setting in site.ctl("setup", "--apply", *there).stdout
    unit = (scratch / "etc/systemd/system/spamd-milter.service").read_text()
    assert f"ReadWritePaths={scratch}/run/spamd-milter\n" in unit

    site.config = yaml.safe_load(site.config_path.read_text())
    site.configure(**site.usual)
    site.configure(dns={"checks": False}, metrics={"listen": None}, milter={"shadow": True})
    # With our address alone, a site in shadow mode would have no filter.
    for command in ("setup", "doctor"):
        said = site.ctl(command, *there, check=False).stdout
        assert "Make Exim ask both filters" in said
        assert setting not in said
    site.configure(milter={"shadow": False})
    with Daemon(site):
        assert f"Fix: Set `{setting}`" in site.ctl("doctor", *there, check=False).stdout
        exim_config.write_text(f"{setting}\n")
        findings = site.ctl("doctor", *there).stdout
        assert "The daemon answers Exim and spamc" in findings
        assert "Exim's config names the daemon's socket" in findings
        assert "Postfix" not in findings
        assert "listener for released mail" not in findings
        status = site.ctl("status").stdout
        assert "spamc.sock" in status
        assert "listener for released mail" not in status
