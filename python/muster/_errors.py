"""One exception for each muster_status. str() of any of them is the C library's message."""


class Error(Exception):
    """Any failure of Muster."""


class InvalidError(Error, ValueError):
    """Bad options or input; retrying cannot help."""


class IoError(Error, OSError):
    """The system refused; what was durable before still is."""


class NoMemoryError(Error, MemoryError):
    """The work needs more memory than it has or may use."""


class StoppedError(Error):
    """Someone asked for a stop; the same call resumes the work."""


class DamagedError(Error):
    """A stored file fails its checksum or is malformed."""


class BusyError(Error):
    """Another live process owns the run directory."""


class LostError(Error):
    """A process that the work needs went away."""


class TimedOutError(Error, TimeoutError):
    """A deadline passed; the message says who was awaited."""


class FailedError(Error):
    """A rank or job of your own program failed; the message says which."""

    job: int | None = None
    """The id, if it was a job."""


BY_STATUS: dict[int, type[Error]] = {
    1: InvalidError,
    2: IoError,
    3: NoMemoryError,
    4: StoppedError,
    5: DamagedError,
    6: BusyError,
    7: LostError,
    8: TimedOutError,
    9: FailedError,
}
