"""Reads one shard by polling or by fan-out, and stops rather than skip a record."""

from dataclasses import replace as replace_chunk

from msgspec.structs import replace

from streamlet.connector import Chunk, ConnectorError, SplitReader
from streamlet_kinesis._aws.errors import INVALID_ARGUMENT, NOT_FOUND, KinesisError, Unavailable
from streamlet_kinesis._aws.stream import KinesisStream
from streamlet_kinesis._source import gaps
from streamlet_kinesis._source.chunks import to_chunk
from streamlet_kinesis._source.positions import After, AtTime, Finished, Position, Unfinished
from streamlet_kinesis._source.retrieval import Retrieval

_SUMMARY_AGE_S = 60.0
_MIN_REMAKE_S = 1.0  # Kinesis takes longer than this to delete a stream and make it again.


class ShardReader(SplitReader[Position]):
    """Turns one shard's pages into chunks, and keeps the position after the last.

    The runtime calls `read` on an I/O thread until the shard ends or reaches its stop, and again
    after a transient error. Each read checks that the stream is the same one, and that no unread
    record has aged out.
    """

    def __init__(
        self,
        stream: KinesisStream,
        shard: str,
        retrieval: Retrieval,
        position: Position,
        stop_s: float | None,
    ) -> None:
        self._stream = stream
        self._shard = shard
        self._retrieval = retrieval
        self._position = position
        self._stop_s = stop_s
        self._caught_up = False
        self._has_seen_end = False
        self._first_arrival_s: float | None = None

    def read(self) -> Chunk[Position]:
        if isinstance(self._position, Finished):
            return Chunk([], self._position, caught_up=True, ended=True)
        try:
            chunk = self._read_after(self._position)
        except KinesisError as error:
            self._diagnose(error)
            raise
        finally:
            self.pause_s = self._retrieval.pause_s
        self._position, self._caught_up = chunk.position, chunk.caught_up
        return chunk

    def wait(self) -> bool:
        return self._retrieval.wait()

    def close(self) -> None:
        self._retrieval.reset()

    def _read_after(self, position: Unfinished) -> Chunk[Position]:
        stream, horizon = self._stream, position.horizon
        summary = stream.summary.get_or_last(max_age_s=_SUMMARY_AGE_S)
        self._fail_on(gaps.remade(stream, summary, self._shard, horizon))
        if is_verified := gaps.at_risk(stream, summary, horizon):
            self._fail_on(gaps.past_retention(stream, summary, self._shard, position))

        page = self._retrieval.fetch(position)
        if page is None:
            return Chunk([], position, caught_up=self._caught_up and self._retrieval.is_current())
        if not is_verified and gaps.at_risk(stream, summary, horizon):
            self._retrieval.reset()  # Records aged out during this call, so it may have skipped.
            return Chunk([], position)
        if page.ends_shard and not page.children and not self._confirm_end():
            return Chunk([], position)
        if page.records:
            self._has_seen_end = False
            # Kinesis refuses another stream's sequence number, but a time fits any stream.
            if not isinstance(position, After):
                summary = stream.summary.get_or_last(max_age_s=_MIN_REMAKE_S)
                self._fail_on(gaps.remade(stream, summary, self._shard, horizon))

        start = replace(position, horizon=replace(horizon, retention_s=summary.retention_s))
        chunk = to_chunk(page, start, self._retrieval.asked_s, self._stop_s)
        if self._first_arrival_s is None and page.records:
            self._first_arrival_s = page.records[0].arrived_s
        caught_up = chunk.caught_up and (chunk.ended or self._retrieval.is_current())
        return replace_chunk(chunk, caught_up=caught_up, progress=self._progress(chunk.position))

    def _confirm_end(self) -> bool:
        """A page that names no children may only have lost its iterator. It ends the shard if the
        shard is listed as closed, and a second read from the same position ends as well."""
        self._retrieval.reset()
        shard = self._stream.shards.get(max_age_s=0).get(self._shard)
        if shard is None or not shard.closed:
            raise Unavailable(
                f"a reply says that {self._shard} of {self._stream} has ended, "
                "but it names no children, and the shard is not listed as closed"
            )
        is_second, self._has_seen_end = self._has_seen_end, True
        return is_second

    def _progress(self, position: Position) -> float | None:
        first_s, stop_s = self._first_arrival_s, self._stop_s
        if first_s is None or stop_s is None or stop_s <= first_s:
            return None
        return max(0.0, min(1.0, (position.horizon.unread_since_s - first_s) / (stop_s - first_s)))

    def _diagnose(self, error: KinesisError) -> None:
        """A missing stream, shard and consumer give the same codes, so find out which it is."""
        if error.code not in (NOT_FOUND, INVALID_ARGUMENT):
            return
        stream, horizon = self._stream, self._position.horizon
        self._retrieval.reset()
        summary = stream.summary.get(max_age_s=0)
        self._fail_on(gaps.remade(stream, summary, self._shard, horizon))
        if self._shard not in stream.shards.get(max_age_s=0):
            self._fail_on(gaps.aged_out(stream, summary, self._shard, horizon))
        # The next subscription looks for the consumer. Kinesis also refuses a start time that
        # is ahead of its own clock, which soon passes it.
        if error.code == NOT_FOUND or isinstance(self._position, AtTime):
            raise Unavailable(str(error), error.code) from error

    def _fail_on(self, gap: str | None) -> None:
        if gap:
            raise ConnectorError(
                f"{gap}. To go on without them, submit again with --allow-gap and the source's id"
            )
