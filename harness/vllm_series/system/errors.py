"""The failures that a user is told about. Any other exception is a bug in the harness."""

from vllm_series.system import redact


class SeriesError(Exception):
    """A check failed or the input was refused. `hint` says what to do next."""

    exit_status = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(redact.secrets(message))
        self.hint = redact.secrets(hint)


class UsageError(SeriesError):
    """The command was called wrongly, or a prerequisite is missing."""

    exit_status = 2
