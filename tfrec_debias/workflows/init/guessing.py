"""From tables to a config that training accepts."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import yaml

from tfrec_debias.config import Config
from tfrec_debias.config.data import as_list
from tfrec_debias.config.loading import apply_override, one_message
from tfrec_debias.config.paths import Location, Place, folder_of, location
from tfrec_debias.data.cells.kinds import STANDARD, Kind, Notation
from tfrec_debias.data.files.headers import NoHeaderError, fold
from tfrec_debias.data.files.sources import Batch, Source, list_files
from tfrec_debias.data.files.stores import local_file
from tfrec_debias.data.files.writing import write_text
from tfrec_debias.data.logs.launches import without_rows_before_launch
from tfrec_debias.data.logs.loading import read_log
from tfrec_debias.data.tables.reader import Reader, Rows, parse_notation
from tfrec_debias.errors import InputError, suggest
from tfrec_debias.storage.destinations import require_config, require_no_input
from tfrec_debias.workflows.init import roles, sides
from tfrec_debias.workflows.init.draft import FEATURE_KINDS, Draft, question
from tfrec_debias.workflows.init.features import add_feature
from tfrec_debias.workflows.init.labels import find_labels
from tfrec_debias.workflows.init.notation import LIST_WORDS, with_decimal_commas
from tfrec_debias.workflows.init.sample import Column, Sample, draw

_LABELS = ("click", "conversion", "value", "conversion_time")
_ROLES = (*_LABELS, "time", "shown", "weight", "propensity", "explored", "explore_probability")


def write_config(tables: Sequence[Place], out: Place, encoding: str, answers: Sequence[str], *, overwrite: bool) -> str:
    with local_file(out, writing=True) as file:
        if file.exists() and not overwrite:
            raise InputError(f"{out} already exists. Choose another name, or pass --overwrite.")
        require_no_input(file, (each for table in tables for each in list_files(table)), "the table to read")
        require_config(file)
        write_text(file, text := guess_config(list(tables), out, encoding, answers))
    return text


def guess_config(tables: Place | list[Place], out: Place, encoding: str = "utf-8", answers: Sequence[str] = ()) -> str:
    """Returns the config as YAML text, with paths relative to `out`.

    Args:
        tables: The log, and then its side tables.
        out: Where the config is to be written.
        encoding: That of the text files.
        answers: Settings that are not to be guessed, each as `section.key=value`.
    """
    places = [location(each) for each in (tables if isinstance(tables, list) else [tables])]
    folder = folder_of(location(out))
    train, *others = (_as_written(place, folder) for place in places)
    settings: dict[str, Any] = {"data": {"train": train, "join": [{"table": table} for table in others]}}
    for answer in [*([f"data.encoding={encoding}"] if encoding != "utf-8" else []), *answers]:
        apply_override(settings, answer)
    draft = Draft(settings)
    notation = parse_notation({key: value for key, value in draft.data.items() if key in vars(STANDARD)})
    log = draw(_open_log(places[0], notation, draft))
    samples = [draw(_open_side(place, index, notation, draft), whole=True) for index, place in enumerate(places[1:])]
    _guess(log, samples, notation, draft)
    text = draft.to_yaml(f"Guessed from {len(log.columns[0].values):,} of the log's {log.table_rows:,} rows.")
    _try(text, folder)
    return text


def _as_written(table: Location, folder: Location) -> str:
    if isinstance(table, Path):
        return os.path.relpath(table, folder) if isinstance(folder, Path) else str(table.absolute())
    return str(table)


def _open_log(table: Location, notation: Notation, draft: Draft) -> Source:
    """Columns without names are numbered, once the user has said which of them is the label."""
    try:
        return Source(table, notation=notation)
    except NoHeaderError as error:
        if not (draft.data.get("click") or draft.data.get("conversion")):
            raise question(
                f"{error.name} has no header. What are its {error.width} columns, or which of c1 to c{error.width} is "
                "the label?",
                "data.columns=[NAME,NAME,...]",
                "data.click=c1",
            ) from None
        draft.set("columns", [f"c{number}" for number in range(1, error.width + 1)], "the file has no header")
        return Source(table, notation=replace(notation, columns=draft.data["columns"]))


def _open_side(table: Location, index: int, notation: Notation, draft: Draft) -> Source:
    entry = draft.data["join"][index]
    own = parse_notation({key: entry.get(key) for key in ("columns", "delimiter")})
    try:
        return Source(table, notation=replace(notation, columns=own.columns, delimiter=own.delimiter))
    except NoHeaderError as error:
        text = f"{error.name} has no header. What are its {error.width} columns?"
        raise question(text, f"data.join.{index}.columns=[NAME,NAME,...]") from None


def _guess(log: Sample, samples: list[Sample], notation: Notation, draft: Draft) -> None:
    own, operands = _with_derived(log, notation, draft)
    joined = [column for index, side in enumerate(samples) for column in sides.join(own, side, index, draft)]
    if "decimal" not in draft.data:
        delimiters = set().union(*(sample.delimiters for sample in (log, *samples)))
        if shown := with_decimal_commas([c for c in own + joined if c.name not in draft.answered], delimiters):
            draft.set("decimal", ",", f"{shown[0].name!r} is taken for numbers, and not for lists")
    if draft.data.get("decimal") == ",":
        own, joined = ([_with_commas(column) for column in columns] for columns in (own, joined))
    for role in (*_ROLES, "user", "item"):
        if isinstance(draft.data.get(role), int):  # YAML reads the name 205 as a number
            draft.data[role] = str(draft.data[role])
        for name in as_list(draft.data.get(role)):
            if name not in (names := [column.name for column in own]):
                raise InputError(f"{log.name} has no column {name!r}. {suggest(name, names)}")
    ids = roles.find_ids(own, draft)
    labels = find_labels(own, ids, draft)
    roles.find_time(own, ids, draft)
    roles.find_selection(own, labels, draft)
    roles.suggest(own, labels, draft)

    taken = {*(name for role in _ROLES for name in as_list(draft.data.get(role))), *draft.answered}
    taken |= {label.column.name for label in labels.values()}
    taken |= {name for label in labels.values() for name in operands.get(label.column.name, ())}
    in_log, in_sides = ([fold(column.name) for column in columns] for columns in (own, joined))
    for column in own + joined:
        if column.name in taken or (column.key and fold(column.name) in in_log):
            continue
        if column.key and in_sides.count(fold(column.name)) > 1:
            draft.leave_out(column.name, "in two side tables")
        else:
            add_feature(column, ids, labels, draft)
    for name in (name for sample in (log, *samples) for name in sample.unreadable):
        draft.leave_out(name, "not in every file, or neither text, numbers nor lists")
    if not any(draft.features[kind] for kind in FEATURE_KINDS[:-1]) and "calendar" not in draft.features:
        raise question(f"No column of {log.name} looks like a feature. Which is one?", "features.categorical=[COLUMN]")


def _with_commas(column: Column) -> Column:
    """The setting holds for every number of the config, but a list of ids is still a list."""
    as_numbers = replace(column, notation=Notation(decimal=","))
    return column if as_numbers.kind is Kind.NUMBER and column.words & LIST_WORDS else as_numbers


def _with_derived(log: Sample, notation: Notation, draft: Draft) -> tuple[list[Column], dict[str, list[str]]]:
    """Returns the log's columns with those that the answers derive, and the columns that each of those reads."""
    if not log.columns:
        raise InputError(f"{log.name} has no named column of text, numbers or lists.")
    columns = {column.name: column for column in log.columns}
    reader = Reader(
        [], derive={name: str(sql) for name, sql in draft.data.get("derive", {}).items()}, notation=notation
    )
    rows = Rows(reader, Batch(pa.table({name: column.values for name, column in columns.items()}), log.name))
    for name in reader.expressions:
        columns[name] = Column(name, rows.get(name, Kind.LIST, as_ids=False), log.columns[0].where)
    return list(columns.values()), {name: expression.columns for name, expression in reader.expressions.items()}


def _try(text: str, folder: Location) -> None:
    """Reads the whole log as training will, so that a fault outside the sample shows now."""
    with one_message("The guessed config"):
        config = Config.model_validate(yaml.safe_load(text), context={"folder": folder})
    with TemporaryDirectory(prefix="tfrec-debias-") as scratch:
        try:
            reader = Reader.for_config(config.data, config.features)
            log = read_log(config.data, config.features, config.training, reader, Path(scratch))
            without_rows_before_launch(log, config.data, config.features.categorical)
        except InputError as error:
            hint = " To give init a setting, pass --set data.KEY=VALUE." if "data." in str(error) else ""
            raise InputError(f"{error}{hint}") from None
