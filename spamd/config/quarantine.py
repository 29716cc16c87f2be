"""Keys of the quarantine."""

import re
from typing import Annotated

from msgspec import Meta

from spamd.config.fields import Count, Positive, Section, about
from spamd.config.sockets import host_and_port


class QuarantineSection(Section, frozen=True):
    smtp: Annotated[str, about("HOST:PORT of the MTA's listener for releases, digests and split copies.")] = (
        "127.0.0.1:9725"
    )
    group: Annotated[str | None, about("The Unix group that may review held mail, as over IMAP.")] = None
    use_hold_queue: Annotated[bool, about("Hold mail in the MTA's hold queue, with no digest.")] = False
    max_megabytes: Annotated[
        Positive, about("When the quarantine is this large, spam is tagged and delivered instead.")
    ] = 2048
    min_free_megabytes: Annotated[Count, about("The same when the disk has less free space than this.")] = 512
    keep_unreviewed_days: Annotated[
        Positive | None,
        about("Delete unreviewed mail after this long, once a digest has listed it; null keeps it."),
    ] = None
    keep_reviewed_days: Annotated[
        Positive, about("Delete confirmed and released mail this long after its review.")
    ] = 30
    keep_rejected_days: Annotated[Positive, about("Delete the copy of rejected mail after this long.")] = 30
    digest: Annotated[bool, about("Mail each local user a daily list of newly held mail.")] = True
    digest_hour: Annotated[int, Meta(ge=0, le=23), about("The hour, in local time, of the digest.")] = 7
    digest_from: Annotated[
        str | None,
        about("The digest's sender, who also gets the postmaster's digest. Default: postmaster."),
    ] = None

    def __post_init__(self) -> None:
        host_and_port(self.smtp, "smtp")
        if self.digest_from is not None and not re.fullmatch(r"[^\s<>@,;]+@[^\s<>@,;]+", self.digest_from):
            raise ValueError(
                f"digest_from: {self.digest_from!r} is not a bare address such as it@example.org"
            )
