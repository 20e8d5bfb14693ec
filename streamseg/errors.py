"""Errors that the user can correct. Each message is one line that names the cause."""

from streamseg.redaction import redact_location, redact_secrets


class StreamsegError(Exception):
    """The base class of streamseg's exceptions. URL credentials in the message are redacted."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_secrets(message))


class InputError(StreamsegError, ValueError):
    """An error for a missing, unreadable or ambiguous video, model or label set."""


class InputChangedError(InputError):
    """An error for an input that was modified, replaced or removed while it was being read."""


class OptionError(StreamsegError, ValueError):
    """An error for an option value that is invalid, or incompatible with the input."""


class ClusterCountError(OptionError):
    """An error for an `n_clusters` above the video's maximum, which is known only after analysis."""


class StoreError(StreamsegError):
    """An error for a store that is not writable, or that does not contain a complete result."""


class StorageError(StreamsegError):
    """An error for a disk or server request that failed after retries. It does not imply corrupt data.

    It is neither an OSError nor a ValueError, which decoders catch and report as corrupt data.
    """


class ClusterError(StreamsegError):
    """An error for an unreachable cluster, or a worker that cannot run its tasks."""


class WorkerCheckError(ClusterError):
    """An error for a worker with mismatched package versions, or without access to the input or output."""


class BatchError(StreamsegError):
    """An error for a batch in which some inputs failed. `failures` and `results` are keyed by input."""

    def __init__(self, failures: dict[str, Exception], results: dict) -> None:
        super().__init__(
            f"{len(failures)} of {len(failures) + len(results)} failed: {', '.join(map(redact_location, failures))}"
        )
        self.failures = failures
        self.results = results

    def __reduce__(self) -> tuple:
        return type(self), (self.failures, self.results)
