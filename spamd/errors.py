"""Failures that a user can act on. Each names its cause and carries an exit status from sysexits.h."""

import os


class SpamdError(Exception):
    exit_status = os.EX_SOFTWARE


class UsageError(SpamdError):
    exit_status = os.EX_USAGE


class DataError(SpamdError):
    """The input or the stored data is wrong, damaged or too little."""

    exit_status = os.EX_DATAERR


class NoInputError(SpamdError):
    """A path, id or version does not exist or cannot be read."""

    exit_status = os.EX_NOINPUT


class NoUserError(UsageError):
    exit_status = os.EX_NOUSER


class UnavailableError(SpamdError):
    exit_status = os.EX_UNAVAILABLE


class TemporaryError(SpamdError):
    """Nothing was lost, and the same command may work later."""

    exit_status = os.EX_TEMPFAIL


class NotPermittedError(SpamdError):
    exit_status = os.EX_NOPERM


class ConfigError(SpamdError):
    exit_status = os.EX_CONFIG


def explain(error: SpamdError | OSError) -> str:
    if isinstance(error, PermissionError) and error.filename and os.geteuid():
        return f"{error.filename}: {error.strerror}; use sudo"
    return str(error)
