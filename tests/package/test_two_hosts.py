"""A site grows from one host to two, with PostgreSQL on a third machine."""

from harness.manual import shown, shown_block
from harness.processes import wait_until

PASSWORD = "not-to-be-shown"
CERTIFICATE = "/etc/spamd-milter/database.crt"
ENCRYPTED = """
SELECT DISTINCT client_addr, ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'spamd'
"""


def test_a_second_mx_joins_over_tls(host, boot):
    host.set_up("--dovecot").hold_spam()
    host.serve_web_page()
    host.send("from SQLite")

    db = boot("db")
    db.run("make-ssl-cert generate-default-snakeoil --force-overwrite")
    db.run(shown_block("hosts", "apt-get install postgresql").text, input=f"{PASSWORD}\n" * 2)
    editor = f"editor() {{ echo '*:*:*:spamd:{PASSWORD}' > $1; }}\n"
    host.run(editor + shown_block("hosts", "install -m 600").text)
    database = shown_block("hosts", "database:").text
    host.configure(database)
    assert "Held messages moved: 1" in host.output(shown_block("hosts", "systemctl stop").text)
    wait_until(lambda: host.visit(host.output("spamdctl web link alice"))[0] == 200, "the web page")

    second = boot("mx2").relay_mail()
    second.install()
    for name in ("spamd.yaml", "database.pass"):
        second.path(f"/etc/spamd-milter/{name}").write_text(
            host.path(f"/etc/spamd-milter/{name}").read_text()
        )
    second.run("chmod 600 /etc/spamd-milter/database.pass")
    assert "A first model" not in second.output(shown("hosts", "spamdctl setup --apply"))
    second.await_log("model 0001-")
    report = second.output(shown("hosts", "spamdctl doctor"))
    assert "Hosts that are up: 2." in report
    assert "No mail is found" not in report
    assert second.output(shown("hosts", "spamdctl status")).count(": up") == 2
    assert sorted(db.output(f'sudo -u postgres psql -Atc "{ENCRYPTED}"').split()) == [
        f"{each.address}|t" for each in (host, second)
    ]

    host.run("spamdctl allow add friend@example.net")
    wait_until(
        lambda: "ALLOW" in second.output("printf 'From: friend@example.net\\n\\nHi' | spamdctl check -"),
        "the entry",
    )
    second.send("through the second MX")
    wait_until(lambda: len(host.held()) == 2, "the second host's mail")
    assert "through the second MX" in host.visit(host.output("spamdctl web link alice"))[1]
    second.run(f"spamdctl quarantine release {second.held()['from SQLite']}")
    host.fetch("INBOX", "from SQLite")
    for each in (host, second):
        each.run("systemctl start spamd-train")
        assert PASSWORD not in each.output("journalctl; ps axe; spamdctl status")

    # Root reaches the database where the daemon cannot, and the doctor knows the difference.
    second.path(CERTIFICATE).write_text(db.path("/etc/ssl/certs/ssl-cert-snakeoil.pem").read_text())
    second.configure(database.replace("sslmode=require", f"sslmode=verify-full&sslrootcert={CERTIFICATE}"))
    second.run(f"chmod 600 {CERTIFICATE}; systemctl restart spamd-milter")
    wait_until(lambda: "does not reach" in second.run("spamdctl doctor", check=False).stdout, "the fault", 60)
    assert f"chmod a+rX {CERTIFICATE}" in second.run("spamdctl doctor", check=False).stdout
    second.send("while cut off")
    second.run(f"chmod a+rX {CERTIFICATE}")
    wait_until(lambda: "while cut off" in host.held(), "the backlog", 60)

    second.stop()
    host.run(f"spamdctl quarantine release {host.held()['through the second MX']}")
    host.fetch("INBOX", "through the second MX")
    db.stop()
    host.run("apt-get remove spamd-milter")
    host.arrives("INBOX", "removed while the database is away")
