"""`event_time` as a step of its own, after stateless ones."""

from streamlet._dataflow.elements import Barrier, Batch
from streamlet._dataflow.messages import Snapshot
from streamlet._operators.source.operator import SourceOperator
from streamlet._operators.source.stamping import StampingOperator
from streamlet._scheduler.tasks import Task


class EventTimeOperator(StampingOperator):
    """Moves the splits of `source`, which is on the same worker, and goes on reporting them.

    Watermarks enter the stream at the source. So one cannot overtake the records that are still on
    their way here, whatever the source has reported of their split meanwhile.
    """

    source: SourceOperator

    def _on_batch(self, batch: Batch, port: int) -> Task[None]:
        stamped = yield from self._stamp(batch, self.source.step)
        yield from self._emit(stamped)
        self.source.note_progress(batch.chunk.split)

    def _snapshot(self, barrier: Barrier) -> Task[Snapshot]:
        self.source.update_saved_watermarks()
        return super()._snapshot(barrier)
