"""The daemon: the MTA conversation, the scorer workers, and the supervisor that keeps them running."""
