"""TensorBoard event files, written as one array.

GraphGym's defaults ask for them for every design. A ``SummaryWriter`` encodes each scalar alone,
which takes longer than training a small model. Here all events of a file have one layout, so a
template is tiled and its numbers are filled in by column.
"""

import time
from pathlib import Path

import google_crc32c
import numpy as np

from graphgym_ext.results.files import write_atomic

_STEP_BYTES = 5  # Protocol buffers accept a varint that is padded to a fixed width.


def write_events(folder: Path, steps: np.ndarray, tags: list[str], values: np.ndarray) -> None:
    """Writes ``values`` [steps, tags] as scalars."""
    # Event {1: wall_time, 2: step, 5: Summary {1: Value {1: tag, 2: simple_value}, ...}}
    scalars = [_field(1, _field(1, tag.encode()) + b"\x15" + bytes(4)) for tag in tags]
    clock = b"\x09" + np.array(time.time(), "<f8").tobytes()
    template = clock + b"\x10" + bytes(_STEP_BYTES) + _field(5, b"".join(scalars))
    events = np.tile(np.frombuffer(template, np.uint8), (len(steps), 1))

    digits = steps[:, None] >> 7 * np.arange(_STEP_BYTES) & 0x7F
    digits[:, :-1] |= 0x80
    events[:, len(clock) + 1 :][:, :_STEP_BYTES] = digits
    ends = np.cumsum([len(scalar) for scalar in scalars])
    ends += len(template) - ends[-1]
    events[:, (ends[:, None] + np.arange(-4, 0)).ravel()] = values.astype("<f4", "C").view(np.uint8)

    version = np.frombuffer(clock + _field(3, b"brain.Event:2"), np.uint8)[None]
    write_atomic(folder / "events.out.tfevents.graphgym-ext", _records(version) + _records(events))


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited field of a protocol buffer."""
    head, size = [number << 3 | 2], len(content)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + content


def _records(events: np.ndarray) -> bytes:
    """TFRecord framing: the length, its checksum, the event, and its checksum."""
    length = np.array([[events.shape[1]]], "<u8").view(np.uint8)
    head = np.tile(np.hstack([length, _checksums(length)]), (len(events), 1))
    return np.hstack([head, events, _checksums(events)]).tobytes()


def _checksums(rows: np.ndarray) -> np.ndarray:
    data, width = rows.tobytes(), rows.shape[1]
    sums = [google_crc32c.value(data[at : at + width]) for at in range(0, len(data), width)]
    crc = np.array(sums, np.uint32)[:, None]
    return ((crc >> 15 | crc << 17) + np.uint32(0xA282EAD8)).astype("<u4").view(np.uint8)
