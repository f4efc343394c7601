"""TensorBoard's event files. Its own file writer starts a thread, and workers are forked."""

import io
import time
from collections.abc import Iterable, Mapping

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

NAME = "events.out.tfevents.graphgym-ext"


def encode(steps: Iterable[tuple[int, Mapping[str, float]]], first: bool = True) -> bytes:
    """Returns an event for each step's scalars, to start a file or, if not ``first``, to append."""
    content, now = io.BytesIO(), time.time()
    writer = RecordWriter(content)
    if first:
        writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
    for step, values in steps:
        scalars = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        event = Event(wall_time=now, step=step, summary={"value": scalars})
        writer.write(event.SerializeToString())
    return content.getvalue()
