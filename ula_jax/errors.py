"""Failures that the user can cure."""


class UserError(Exception):
    """Names a cause and its cure. The command line prints it and exits with status 2."""


class UnlabelledError(UserError):
    """The data has no labels, which some commands can do without."""


class DivergedError(UserError):
    """Training blew up. The checkpoints of earlier epochs are intact."""

    def __init__(self, message: str, stage: str = "") -> None:
        super().__init__(message)
        self.stage = stage


class Preempted(SystemExit):
    """SIGTERM came, and the run was saved. Uncaught, it ends the program as the signal would."""

    STATUS = 143

    def __init__(self) -> None:
        super().__init__(self.STATUS)
