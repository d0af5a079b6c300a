"""Quix Streams, with its own Kinesis source, which passes records through a topic."""

import os
import sys
import time
from datetime import datetime, timedelta

import orjson
from quixstreams import Application
from quixstreams.dataframe.windows import Count


def event_time_ms(click, *_):
    return int(datetime.fromisoformat(click["at"]).timestamp() * 1000)


def rest_if_empty(parsed, **_):
    """Its source would spin on empty pages until it is stopped, which is no cost of the job's."""
    if not parsed["Records"]:
        time.sleep(0.2)


if "kinesis" in sys.argv:  # At the top level, since the source runs in a process of its own.
    import boto3

    boto3.setup_default_session()
    boto3.DEFAULT_SESSION.events.register("after-call.kinesis.GetRecords", rest_if_empty)


def main(system, name, topic, *options):
    app = Application(
        broker_address=os.environ["KAFKA_BOOTSTRAP_SERVERS"],
        consumer_group=topic,
        auto_offset_reset="earliest",
        commit_interval=10,
        producer_extra_config={"enable.idempotence": True},
        loglevel="WARNING",
    )
    windowed = "window" in options
    if system == "kinesis":
        from quixstreams.sources.community.kinesis import KinesisSource

        source = KinesisSource(
            name,
            aws_region=os.environ["AWS_DEFAULT_REGION"],
            aws_endpoint_url=os.environ["AWS_ENDPOINT_URL"],
            auto_offset_reset="earliest",
            max_records_per_shard=10_000,
        )
        clicks = app.dataframe(source=source).apply(orjson.loads)
    else:
        extractor = event_time_ms if windowed else None
        clicks = app.dataframe(
            app.topic(name, key_deserializer="str", timestamp_extractor=extractor)
        )

    output = app.topic(topic, key_serializer="str")
    if windowed:  # The input is keyed by user already, so it needs no group_by.
        minutes = clicks.tumbling_window(timedelta(minutes=1)).agg(views=Count())
        counts = minutes.final(closing_strategy="partition")
        counts.apply(lambda w: {"start": w["start"] // 1000, "views": w["views"]}).to_topic(output)
    else:
        kept = clicks.filter(lambda click: click["page"] != "/health")
        kept[["id", "user", "page", "at"]].to_topic(output, key=lambda visit: visit["user"])
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
