"""The ways in which a command ends early."""


class UsageError(ValueError):
    """A mistake that the user can put right. The message gives the cause and the fix."""


class RunFailure(RuntimeError):
    """Training failed in another process, such as a run of a sweep. The message says which."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, after its checkpoint was written."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
