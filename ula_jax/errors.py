"""Failures that the user can cure."""


class UserError(Exception):
    """Names a cause and its cure. The command line prints it and exits with status 2."""


class DivergedError(UserError):
    """Training blew up. The checkpoints of earlier epochs are intact."""
