"""Keys of learning."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from spamd.config.fields import Positive, Section, Share, about


class TrainingSection(Section, frozen=True):
    ham: Annotated[
        tuple[Path, ...],
        about(
            "Folders of real mail, such as `/home/*/Maildir`. One `*` is the user; two are domain and user."
        ),
    ] = ()
    spam: Annotated[tuple[Path, ...], about("Folders of spam, such as `/home/*/Maildir/.Junk`.")] = ()
    sent: Annotated[tuple[Path, ...], about("Sent folders, which show whom users write to.")] = ()
    find_mailboxes_under: Annotated[
        Path | None,
        about("With `/`, training finds the mailboxes itself for whichever of those three is empty."),
    ] = None
    socket: Annotated[
        Path | None,
        about("For corrections. Default: learn.sock in /run/spamd-milter, or in your own state_dir."),
    ] = None
    mail_users: Annotated[
        tuple[str, ...],
        about("System accounts that may send corrections for any user."),
    ] = ("vmail",)
    grace_days: Annotated[
        float, Meta(ge=0), about("How long people get to correct a verdict before it is trained on.")
    ] = 3
    opinion_weight: Annotated[
        Share,
        about("The weight of spam that only the filter has judged. 0 turns autolearn off."),
    ] = 0.2
    window_days: Annotated[Positive, about("A label ages out this long after it was given.")] = 730
    window_messages: Annotated[
        int, Meta(ge=100), about("Beyond this many labelled messages, the oldest age out.")
    ] = 120_000
    keep_models: Annotated[
        int,
        Meta(ge=1),
        about("Models to keep, besides the active and the previous one."),
    ] = 5
