"""Keys of the metrics and the decision log."""

from typing import Annotated

from msgspec import Meta

from spamd.config.fields import Positive, Section, about
from spamd.config.sockets import host_and_port


class MetricsSection(Section, frozen=True):
    listen: Annotated[str | None, about("HOST:PORT for /metrics; null turns it off.")] = "127.0.0.1:9797"
    window_days: Annotated[Positive, about("The live figures cover the mail of this many days.")] = 30
    grace_days: Annotated[
        float, Meta(ge=0), about("Delivered mail that nobody corrected counts as right after this long.")
    ] = 3
    keep_decisions_days: Annotated[Positive, about("How long the decision log is kept.")] = 45
    log_subjects: Annotated[bool, about("Keep Subjects in the decision log, for `find` to show.")] = False

    def __post_init__(self) -> None:
        if self.listen is not None:
            host_and_port(self.listen, "listen")
        if self.grace_days >= self.window_days:
            raise ValueError(f"grace_days: must be less than window_days ({self.window_days:g})")
        if self.keep_decisions_days < self.window_days:
            raise ValueError(f"keep_decisions_days: must be at least window_days ({self.window_days:g})")
