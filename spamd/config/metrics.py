"""Keys of the metrics and the decision log."""

from typing import Annotated

from spamd.config.fields import Section, about


class MetricsSection(Section, frozen=True):
    listen: Annotated[str | None, about("HOST:PORT for /metrics; null turns it off.")] = "127.0.0.1:9797"
