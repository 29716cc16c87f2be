"""Says in plain words how far a site has got with learning, and what would help it most."""

from spamd.metrics.figures import Figures
from spamd.store.runs import Progress
from spamd.text import counted


def learning_progress(figures: Figures) -> list[str]:
    """Return a few sentences, of which the last is the advice, if there is any."""
    training = figures.training
    if training is None or training.progress is None:
        return ["No training run has read your mail yet. Run spamd-train, or wait for tonight's run."]
    sentences = []
    if training.last.outcome == "unchanged" and training.last.reason:
        sentences.append(f"There is too little mail yet: {training.last.reason}.")
    return [*sentences, *_about_users(training.progress, has_model=figures.manifest is not None)]


def _about_users(progress: Progress, has_model: bool) -> list[str]:
    users, reporters, sorters = progress.users, progress.reporters, progress.sorters
    if not progress.inboxes:
        start = (
            ""
            if has_model
            else " To start from mail that you have sorted: spamd-train --ham PATH --spam PATH."
        )
        return [
            "Training has found no mail in users' inboxes, so it learns next to nothing of their real mail.",
            f"What would help most: name the inboxes in the config's `training.ham`.{start}",
        ]
    if not users:
        return []
    everyone = counted(users, "user")
    if 3 * sorters >= users:
        return [f"{sorters:,} of {everyone} move the spam that gets through to Junk, which is enough."]
    if reporters:
        fact = f"{'Only ' * (2 * reporters < users)}{reporters:,} of {everyone} "
        fact += f"{'has' if reporters == 1 else 'have'} ever used Junk, {sorters:,} of them as a habit."
    else:
        fact = "No user has ever used Junk, so the filter cannot learn what it misses."
    return [fact, "What would help most: ask your users to move spam to Junk, and not to delete it."]
