"""What the shared database knows of the site itself: its hosts, and its models."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spamd import __version__
from spamd.errors import TemporaryError
from spamd.store.database import Database
from spamd.store.site import KnownSite

# A host reports every few seconds.
SILENT_SECONDS = 15
_FORGOTTEN_DAYS = 7
_RECEIPTS_SECONDS = 600
# This changes whenever the database may have gone back in time: it is restarted, taken over or loaded anew.
INCARNATION = "concat_ws('/', extract(epoch FROM pg_postmaster_start_time()), pg_relation_filenode('site'))"


class Host(NamedTuple):
    name: str
    release: str
    has_metrics: bool
    silent: float  # Seconds, by the database's clock.


class SharedModels(NamedTuple):
    site: str = ""  # Tells one database from another.
    versions: frozenset[str] = frozenset()
    active: str = ""  # The text of `models/active`.


def site_of(db: Database) -> KnownSite:
    site, hosts = db.execute("SELECT id, ARRAY (SELECT name FROM hosts ORDER BY 1) FROM site").fetchone()
    return KnownSite(site, tuple(hosts))


def take_over_site(db: Database, site: KnownSite) -> None:
    """Make a new database the one of a site that has lost its own. The site's hosts then use it again."""
    db.execute("UPDATE site SET id = %s", (site.id,))
    db.executemany(
        "INSERT INTO hosts VALUES (%s, '?', 0, now() - interval '1 minute', '') ON CONFLICT DO NOTHING",
        [(name,) for name in site.hosts],
    )


def report_in(db: Database, has_metrics: bool, reconciled_with: str) -> None:
    """Note that this host is up, and which incarnation of the database last got its receipts."""
    with db.transaction():
        db.execute(
            f"DELETE FROM hosts WHERE name = %s OR seen < now() - interval '{_FORGOTTEN_DAYS} days'",
            (db.host,),
        )
        row = (db.host, __version__, has_metrics, reconciled_with)
        db.execute("INSERT INTO hosts VALUES (%s, %s, %s, now(), %s)", row)


def incarnation(db: Database) -> tuple[str, int]:
    """Return the database's incarnation and its epoch. The first host to see a new one notes the time."""
    current, noted, epoch = db.execute(f"SELECT {INCARNATION}, incarnation, epoch FROM site").fetchone()
    if current != noted:
        db.execute("UPDATE site SET incarnation = %s, since = now()", (current,))
    return current, epoch


def await_receipts(db: Database) -> None:
    """Raise TemporaryError while another host may know of a release that the database has lost."""
    if not db.is_shared:
        return
    query = """SELECT name, extract(epoch FROM now() - since)::float FROM hosts, site
               WHERE hosts.incarnation <> %s AND name <> %s"""
    for name, seconds in db.execute(query, (incarnation(db)[0], db.host)):
        if 0 <= seconds < _RECEIPTS_SECONDS:
            minutes = (_RECEIPTS_SECONDS - seconds) / 60 + 1
            raise TemporaryError(
                f"the database was restarted or restored, and {name} has yet to say what it has released; "
                f"try again in a moment, or in {minutes:.0f} minutes if that host is down"
            )


def all_hosts(db: Database) -> list[Host]:
    query = "SELECT name, release, has_metrics, extract(epoch FROM now() - seen)::float FROM hosts ORDER BY 1"
    return list(map(Host._make, db.execute(query)))


def speaks_for_site(db: Database) -> bool:
    """Return whether this host is the first by name of those that are up and serve metrics."""
    return not any(
        host.has_metrics and host.silent < SILENT_SECONDS and host.name < db.host for host in all_hosts(db)
    )


def shared_models(db: Database) -> SharedModels:
    query = "SELECT id, ARRAY (SELECT DISTINCT version FROM model_files), active_models FROM site"
    site, versions, active = db.execute(query).fetchone()
    return SharedModels(site, frozenset(versions), active)


def model_files(db: Database, version: str) -> Iterator[tuple[str, bytes]]:
    return iter(db.execute("SELECT name, content FROM model_files WHERE version = %s", (version,)))


def put_model(db: Database, version: str, files: Iterable[tuple[str, bytes]]) -> None:
    delete_model(db, version)
    db.load("model_files", ((version, *file) for file in files))


def delete_model(db: Database, version: str) -> None:
    db.execute("DELETE FROM model_files WHERE version = %s", (version,))


def set_active_models(db: Database, active: str) -> None:
    db.execute("UPDATE site SET active_models = %s", (active,))
