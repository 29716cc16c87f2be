"""Keys of the quarantine."""

from spamd.config.fields import Section


class QuarantineSection(Section, frozen=True):
    pass
