"""How a restore finishes the transactions of the run before."""

import contextlib
import time

from streamlet import Cause, TransientError
from streamlet.connector import ConnectorError, Recovery
from streamlet_kafka._client import ClusterConfig, log
from streamlet_kafka._sink.epoch import Epoch, batches
from streamlet_kafka._sink.rejections import NO_TOPIC, Rejection
from streamlet_kafka._sink.transactions import Marker, Transactions

CONFIRM_AFTER_S = 1.0


def recover(cluster: ClusterConfig, recovery: Recovery) -> None:
    epochs = {worker: Epoch.load(data) for worker, data in recovery.prepared.items() if data}
    with contextlib.ExitStack() as stack:
        writers = []
        for worker in range(recovery.workers_ever):
            transactions = Transactions(cluster, recovery.context, worker)
            writers.append(stack.enter_context(contextlib.closing(transactions)))
            transactions.sender.connection.reach()
            transactions.fence()
        for worker, epoch in epochs.items():
            try:
                _finish(writers[worker], epoch, recovery)
                continue
            except ConnectorError:
                time.sleep(CONFIRM_AFTER_S)
            # That error would end the job, so it has to come twice, from separate clients.
            writers[worker].abort_and_begin()
            _finish(writers[worker], epoch, recovery)


def _finish(transactions: Transactions, epoch: Epoch, recovery: Recovery) -> None:
    while rejections := _try_to_finish(transactions, epoch, recovery):
        if not transactions.back_off(rejections):
            raise _explain_rejections(transactions, rejections, epoch)


def _try_to_finish(transactions: Transactions, epoch: Epoch, recovery: Recovery) -> list[Rejection]:
    """See the epoch committed, or return the messages that Kafka refused."""
    if epoch.writer != transactions.name:
        if recovery.committed:
            return []
        raise ConnectorError(
            f'the checkpoint holds output of "{epoch.writer}" that may not be committed: run the '
            "job under its old name and stop it cleanly, and only then rename it"
        )
    # A fence shuts out a newer run too. If one owns the job by now, this run must write nothing.
    recovery.confirm_ownership()
    found = transactions.read_marker(epoch.marker.topic)
    if found == epoch.marker:
        return []
    if found is None and recovery.committed:
        if epoch.marker.topic in transactions.sender.connection.reach().topics:
            transactions.commit(epoch.marker)  # It expired, and a later restore will look for it.
        return []
    if found != epoch.previous or recovery.committed:
        raise ConnectorError(_explain_marker(found, epoch))
    if epoch.log:
        log.info(
            'sink "%s": writing the output of checkpoint %d again, as it was not committed',
            recovery.context.step,
            epoch.marker.checkpoint,
        )
    rejections = transactions.write(batches(epoch.log))
    if not rejections:
        transactions.commit(epoch.marker)
    return rejections


def _explain_marker(found: Marker | None, epoch: Epoch) -> str:
    where = f'the marker of group "{epoch.writer}" on topic "{epoch.marker.topic}"'
    what = (
        f"{where} is missing. Kafka forgets one after offsets.retention.minutes (7 days by "
        "default), or when its group or topic is deleted"
        if found is None
        else f"{where} is unexpected: {found}. The checkpoints may be an old copy, or another job "
        "may have run from a copy of them"
    )
    return (
        f"cannot tell whether the output of checkpoint {epoch.marker.checkpoint} is in Kafka, so "
        f"nothing was written: {what}. To go on, set the marker to {epoch.marker} to skip that "
        f"output, or to {epoch.previous} to write it again (see docs/kafka-sink.md)"
    )


def _explain_rejections(
    transactions: Transactions, rejections: list[Rejection], epoch: Epoch
) -> Exception:
    culprit = rejections[0]
    text = (
        f'topic "{culprit.topic}" did not take the output of checkpoint {epoch.marker.checkpoint}, '
        f"which the checkpoint keeps: {transactions.sender.connection.describe(culprit.error)}"
        f"{culprit.advice()}"
    )
    # A restart shows whether a topic stays missing, which the producer waited only briefly to see.
    transient = culprit.error.code() in NO_TOPIC
    transient |= culprit.cause(topic_per_record=False) is Cause.TRANSIENT
    return TransientError(text) if transient else ConnectorError(text)
