"""Keys of the daemon."""

from typing import Annotated

from spamd.config.fields import Section, about


class MilterSection(Section, frozen=True):
    socket: Annotated[str, about("Where the MTA connects: unix:PATH, inet:PORT@HOST or inet:HOST:PORT.")] = (
        "unix:/run/spamd-milter/milter.sock"
    )
    shadow: Annotated[
        bool,
        about("Run beside another filter: take no action, delete nothing, write headers of our own prefix."),
    ] = False
    subject_tag: Annotated[
        str | None, about("Put this before the Subject of tagged mail. It breaks DKIM signatures.")
    ] = None
