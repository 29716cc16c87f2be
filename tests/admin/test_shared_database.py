"""A second host, whose config and password file root has copied from the first."""

import shutil
import stat

from harness import samples
from harness.postfix import Postfix
from harness.postgres import PASSWORD
from harness.processes import wait_until
from harness.site import Site
from harness.trial import SERVICE_USER, Trial


def test_setup_hands_over_the_password_and_the_doctor_sees_what_the_daemon_cannot(
    scratch, postgres, postfix_tools
):
    url = postgres.empty_database()
    first = Site(scratch / "first", database=url)
    first.train(samples.ham(20), samples.spam(20))
    trial = Trial(scratch, Postfix(scratch))
    passfile = trial.site.folder / "database.pass"
    passfile.write_text(f"*:*:*:spamd:{PASSWORD}\n")
    passfile.chmod(0o600)
    trial.site.configure(
        database=f"{url.replace(f':{PASSWORD}', '')}?passfile={passfile}",
        state_dir=trial.root / "var/lib/spamd-milter",
        milter={"socket": f"unix:{trial.mta.queue_dir}/spamd-milter/milter.sock"},
        policy={"mta_config": trial.mta.config_dir / "main.cf"},
    )

    def doctor():
        return trial.ctl("doctor", check=False).stdout

    assert "A first model" not in trial.ctl("setup", "--apply").stdout
    assert (passfile.owner(), stat.S_IMODE(passfile.stat().st_mode)) == (SERVICE_USER, 0o600)
    assert "None: all is in place." in trial.ctl("setup", "--apply").stdout

    shutil.chown(passfile, "root")
    with trial.daemon():
        report = doctor()
        assert f"cannot read {passfile}" in report
        assert "does not reach the shared database" in report
        shutil.chown(passfile, SERVICE_USER)
        wait_until(lambda: "The daemon reaches the shared database" in doctor(), "the daemon to report", 60)
