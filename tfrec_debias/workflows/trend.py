"""Joins the key figures of many runs, since TensorBoard draws a line only through the events of one folder."""

from collections.abc import Sequence
from datetime import date
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.report.verdict import verdict_of
from tfrec_debias.evaluation.trend import date_of, key_figures, step_of
from tfrec_debias.storage import run_folder

_EVENTS = "events.out.tfevents.0.tfrec-debias-trend"


class Day(NamedTuple):
    day: date
    run: str
    decision: str
    figures: dict[str, float]


def gather(runs: Sequence[Path], notes: list[str]) -> list[Day]:
    days = []
    for run in runs:
        if not (run / run_folder.METRICS).is_file():
            notes.append(f"{run} is no finished run, and is left out.")
        elif day := date_of(metrics := run_folder.read_metrics(run)):
            days.append(Day(day, str(run), verdict_of(metrics)["decision"], key_figures(metrics)))
        else:
            notes.append(f"{run} has no date, since an earlier release trained it, and is left out.")
    if not days:
        raise InputError(f"There is no run to list. {notes[0]}")
    return sorted(days, key=lambda each: (each.day, each.run))


def write_events(days: Sequence[Day], folder: Path) -> Path:
    """The same days give the same bytes, so a running TensorBoard finds a later day at the end of what it has read."""
    writer = RecordWriter(events := BytesIO())
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for each in days:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in each.figures.items()]
        noon = (step_of(each.day) + 0.5) * 86_400
        writer.write(Event(wall_time=noon, step=step_of(each.day), summary=Summary(value=values)).SerializeToString())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _EVENTS).write_bytes(events.getvalue())
    return folder / _EVENTS
