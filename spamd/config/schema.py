"""The whole config."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import field

from spamd.config.daemon import MilterSection, SpamcSection
from spamd.config.dns import DnsSection
from spamd.config.fields import Section, about, tidied
from spamd.config.metrics import MetricsSection
from spamd.config.outgoing import OutgoingSection
from spamd.config.policy import PolicySection, ProfileName, Profiles
from spamd.config.quarantine import QuarantineSection
from spamd.config.training import TrainingSection
from spamd.config.web import WebSection

# With a stray @ or /, libpq would take a part of the password for the host, and name it in its errors.
_DATABASE_URL = re.compile(r"postgres(ql)?://([^@/\s]*@)?[^@/?\s]*(/[^@?\s]*)?(\?[^@\s]*)?")


def _database_url(text: str) -> str:
    """Check the URL without repeating it in an error, since it may hold a password."""
    if not _DATABASE_URL.fullmatch(text):
        raise ValueError(
            "expected postgresql://USER@HOST/NAME; within a password, write @ as %40, / as %2F, "
            "% as %25 and a space as %20"
        )
    return text


class Config(Section, frozen=True):
    state_dir: Annotated[Path, about("Holds models/, quarantine/ and the database.")] = Path(
        "/var/lib/spamd-milter"
    )
    profile: Annotated[ProfileName, about("How readily spam is tagged, quarantined and rejected.")] = (
        "average"
    )
    database: Annotated[
        Annotated[str, tidied(_database_url)] | None,
        about("postgresql://USER@HOST/NAME, for several hosts. Default: SQLite in state_dir."),
    ] = None
    trusted_authserv_ids: Annotated[
        tuple[str, ...],
        about(
            "Believe Authentication-Results headers with these ids. A sender can write one too: "
            "set this only if an earlier milter removes incoming headers with the same id."
        ),
    ] = ()
    profiles: Profiles = field(default_factory=Profiles)
    policy: PolicySection = field(default_factory=PolicySection)
    milter: MilterSection = field(default_factory=MilterSection)
    spamc: SpamcSection = field(default_factory=SpamcSection)
    outgoing: OutgoingSection = field(default_factory=OutgoingSection)
    dns: DnsSection = field(default_factory=DnsSection)
    quarantine: QuarantineSection = field(default_factory=QuarantineSection)
    training: TrainingSection = field(default_factory=TrainingSection)
    metrics: MetricsSection = field(default_factory=MetricsSection)
    web: WebSection = field(default_factory=WebSection)

    @property
    def sockets(self) -> str:
        """Where the daemon takes mail, in words."""
        return " and ".join(filter(None, (self.milter.socket, self.spamc.listen)))

    def __post_init__(self) -> None:
        if self.database and self.quarantine.group:
            raise ValueError(
                "database: held mail is then in the database, where no IMAP server can reach it; "
                "remove quarantine.group, and review it on the web page"
            )
