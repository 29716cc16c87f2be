"""Keys of the nightly learning."""

from spamd.config.fields import Section


class TrainingSection(Section, frozen=True):
    pass
