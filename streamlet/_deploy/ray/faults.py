"""Puts Ray's errors, which run to many lines, into a sentence or two."""

import re

from ray.exceptions import ActorDiedError, RayError, RayTaskError

from streamlet._api.errors import JobFailed, Restartable, describe, printable
from streamlet._dataflow.messages import Failed

_DIGRESSION = re.compile(
    " (Some common causes|There are some potential|Last connection error|Ray killed this worker)"
)


def is_outage(error: BaseException) -> bool:
    """Whether Ray lost something. An error that our own code raised would only repeat."""
    is_ours = isinstance(error, RayTaskError) or getattr(error, "actor_init_failed", False)
    return isinstance(error, RayError) and not is_ours


def lost(headline: str, error: Exception) -> Failed:
    return Failed(f"{headline}: {in_short(error)}", Restartable if is_outage(error) else JobFailed)


def in_short(error: BaseException) -> str:
    if isinstance(error, RayTaskError):
        return describe(error.cause)
    lines = str(error).strip().splitlines() or [describe(error)]
    if isinstance(error, ActorDiedError):
        # A traceback ends in its cause. Otherwise the cause follows a headline and a table of ids.
        causes = [line for line in lines[1:] if not line.startswith("\t")] or lines
        lines = lines[-1:] if error.actor_init_failed else causes
    return printable(_DIGRESSION.split(" ".join(" ".join(lines).split()))[0])
