import gzip
import zipfile

import pytest

from harness import samples
from spamd.engine import Engine
from spamd.engine.decision import Envelope
from spamd.errors import DataError
from spamd.sender.evidence import Evidence
from spamd.store.popular import SiteTable
from spamd.store.ranking import ranked_hosts
from spamd.training.examples import mailbox_mail

RANKING = "origin,rank\n" + "".join(f"https://www.firm{number}.example,1000\n" for number in range(10_000))
HOSTS = ["www.example.com", "bücher.example"]


@pytest.fixture
def ranking(site):
    path = site.folder / "current.csv.gz"
    path.write_bytes(gzip.compress(RANKING.encode()))
    return path


@pytest.mark.parametrize(
    "text",
    [
        "origin,rank\nhttps://www.example.com,1000\nhttp://192.0.2.1,1000\nhttp://bücher.example:8080,5000\n",
        "1,www.example.com\r\n2,bu\u0308cher.example\r\n",
        '\ufeffTop sites\n\n"rank";"site"\n1.0;"www.example.com"\n;\n2.0;"bücher.example"',
        "# Ours\nwww.example.com.  # a shop\n\n bücher.example\n",
    ],
)
def test_a_ranking_as_it_is_published_or_typed(tmp_path, text):
    (tmp_path / "list.csv").write_text(text, newline="")
    with zipfile.ZipFile(tmp_path / "list.zip", "w") as archive:
        archive.writestr("list.csv", text)
    assert list(ranked_hosts(tmp_path / "list.csv")) == list(ranked_hosts(tmp_path / "list.zip")) == HOSTS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.gz", gzip.compress(RANKING.encode())[:-50], "cannot be unpacked"),
        ("list.zip", RANKING.encode(), "cannot be unpacked"),
        ("list.csv", RANKING.encode("utf-16"), "not text in UTF-8"),
        ("list.csv", b"example.com\noops\n", "line 2: 'oops' names no domain"),
        ("list.csv", b"example.com\n", "at least 10,000"),
    ],
    ids=["cut", "no zip", "utf-16", "a bad line", "too few"],
)
def test_a_bad_file_is_refused_and_changes_nothing(site, name, content, cause):
    (site.folder / name).write_bytes(content)
    done = site.ctl("domains", "load", site.folder / name, check=False)
    assert (done.returncode, cause in done.stderr, site.state_dir.exists()) == (65, True, False)


def test_a_loaded_table_reaches_a_running_engine_until_it_is_reset(learner, ranking):
    engine, site = Engine.from_state(learner.config), learner.site

    def established():
        return [
            domain
            for domain in ("firm7.example", "wikipedia.org")
            if "ESTABLISHED_SENDER"
            in engine.decide(
                samples.message(sender=f"ann@{domain}"),
                Envelope(evidence=Evidence(from_domain=domain, from_authenticated=True)),
            ).reasons
        ]

    assert established() == ["wikipedia.org"]
    site.ctl("domains", "load", ranking)
    assert established() == ["firm7.example"]
    shown = site.ctl("domains", "show", "ann@mail.firm7.example", "wikipedia.org", "gmail.com").stdout
    assert shown.splitlines()[1:] == [
        "firm7.example: widely used",
        "wikipedia.org: not listed",
        "gmail.com: anyone can send from it, so it earns no credit",
    ]
    site.ctl("domains", "reset")
    assert established() == ["wikipedia.org"]


def test_training_sees_the_loaded_table(learner, ranking):
    folder = learner.saved([samples.message(body="See https://firm7.example/")])

    def is_unknown():
        return mailbox_mail(learner.config, [folder], [], print)[0].history.link_unknown

    assert is_unknown()
    learner.site.ctl("domains", "load", ranking)
    assert not is_unknown()


def test_a_damaged_table_is_named_and_the_daemon_goes_on_with_the_shipped_one(learner):
    learner.site.state_dir.mkdir()
    SiteTable(learner.site.state_dir).path.write_bytes(b"spamd domains 1\n")
    raw, faults = samples.message(body="See https://www.wikipedia.org/"), []
    with pytest.raises(DataError, match="spamdctl domains reset"):
        Engine.from_state(learner.config).decide(raw)
    assert "LINK_UNKNOWN" not in Engine(learner.config, None, faults.append).decide(raw).reasons
    assert "popular-domains.bin is damaged" in faults[0]
