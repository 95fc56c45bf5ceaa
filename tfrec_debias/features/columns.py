"""Fits the encoder's statistics to columns of raw values."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias._threads import in_threads
from tfrec_debias.config import FeaturesConfig
from tfrec_debias.data.cells.kinds import Kind, Notation, convert
from tfrec_debias.data.cells.vectors import to_matrix
from tfrec_debias.features import sequences, vectors
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.features.lists import ListSample, count_slots
from tfrec_debias.features.statistics import (
    LARGEST,
    QUANTILES,
    Distribution,
    Ordered,
    Projection,
    Statistics,
    TargetEncoding,
    Vocabulary,
)
from tfrec_debias.features.tokens import resolve

QUANTILE_SAMPLE = 200_000
_FEWEST_STEPS = 16  # no one value takes more than this part of the rank, unless there are fewer values


@dataclass(frozen=True)
class Columns:
    """The columns to fit, and masks that say what each row counts for."""

    read: Callable[[str], pa.ChunkedArray]  # gives text as Arrow dictionaries
    take: Callable[[str, np.ndarray], list[pa.Array]]  # the numbered rows of a column, in pieces
    kinds: dict[str, Kind]
    notation: Notation
    train: np.ndarray  # the rows that order a vocabulary
    shipped: np.ndarray  # the rows that the shipped model learns from, which decide what a vocabulary holds
    held_out: np.ndarray  # the rows on which the share of unseen categories is measured
    measured: np.ndarray  # the rows that give the quantiles of numbers
    notes: list[str]  # fitting appends what the user should know


def fit_statistics(columns: Columns, features: FeaturesConfig, earlier: Statistics | None = None) -> Statistics:
    """Fits every column. Trained weights depend on any `earlier` statistics, so those only gain new categories."""
    plain = {name: kind for name, kind in columns.kinds.items() if name not in features.sequence}
    named = {kind: [name for name, own in plain.items() if own is kind] for kind in Kind}
    ordered, entries = {}, defaultdict[str, list[pa.Array]](list)
    for name, shared in features.sequence.items():
        ordered[name], common = _fit_sequence(columns, name, features, earlier.sequences[name] if earlier else None)
        entries[shared].append(common)
    known = earlier.categorical | earlier.multi_valued if earlier else {}

    def vocabularies(names: list[str]) -> dict[str, Vocabulary]:
        fitted = in_threads(
            lambda name: _fit_vocabulary(columns, name, features, known.get(name), entries[name]), names
        )
        return dict(zip(names, fitted, strict=True))

    categorical, multi_valued = vocabularies(named[Kind.CATEGORY]), vocabularies(named[Kind.LIST])
    if earlier:
        return replace(earlier, categorical=categorical, multi_valued=multi_valued, sequences=ordered)
    sample = spread_evenly(columns.measured, QUANTILE_SAMPLE)
    return Statistics(
        categorical=categorical,
        multi_valued=multi_valued,
        numeric={name: _fit_distribution(columns.read(name).to_numpy()[sample]) for name in named[Kind.NUMBER]},
        calendar=list(features.calendar),
        crosses=features.crosses,
        cyclic=features.cyclic,
        target_encodings=[TargetEncoding(group) for group in features.rates],
        time=named[Kind.TIME][0] if features.calendar else None,
        time_zone=columns.notation.time_zone,
        rows=int(columns.train.sum()),
        na_is_missing=columns.notation.na_is_missing,
        sequences=ordered,
        vectors={name: _fit_vector(columns, name, features) for name in named[Kind.VECTOR]},
    )


def _fit_vector(columns: Columns, name: str, features: FeaturesConfig) -> Projection:
    """It reads the rows that the shipped model learns from, since a new kind of vector may be in the latest alone."""
    length = columns.take(name, np.zeros(1, int))[0].type.list_size
    rows = spread_evenly(columns.shipped, min(vectors.SAMPLE_CELLS // length, vectors.MOST_SAMPLE_ROWS))
    sample = np.concatenate([*map(to_matrix, columns.take(name, rows))])
    return vectors.fit_projection(name, sample, features.vector_components, columns.notes)


def _fit_sequence(
    columns: Columns, name: str, features: FeaturesConfig, earlier: Ordered | None
) -> tuple[Ordered, pa.Array]:
    """Also returns its common entries. It reads a sample, since histories take more memory than all other columns."""
    pieces = columns.take(name, spread_evenly(columns.shipped, sequences.SAMPLE_ROWS))
    column = pa.concat_arrays([piece.cast(pa.large_string()) for piece in pieces]).dictionary_encode()
    lists, tokens = _split(column.dictionary, columns.notation)
    codes, entry, owner = column.indices.to_numpy(), lists.values.to_numpy(), pc.list_parent_indices(lists).to_numpy()
    padding = _padding(columns, name, features, ListSample(lists, codes, tokens), tokens, earlier)
    filled = ~pc.is_in(tokens, pa.array(["", *padding])).to_numpy(zero_copy_only=False)
    lengths = np.bincount(owner, filled[entry], len(lists))[codes]
    slots = int(min(lengths.max(), features.max_list_length or sequences.USUAL_SLOTS))
    slots = max(slots, earlier.slots if earlier else 1)
    if lengths.max() > slots:
        columns.notes.append(f"{name!r} keeps its latest {slots} entries. features.max_list_length sets that.")
    common = filled & (np.bincount(entry, np.bincount(codes)[owner], len(tokens)) >= features.min_count)
    missing = pc.equal(column.dictionary, "").to_numpy(zero_copy_only=False)[codes].mean()
    return Ordered(features.sequence[name], slots, float(missing), padding), tokens.filter(common)


def _split(cells: pa.Array, notation: Notation) -> tuple[pa.ListArray, pa.Array]:
    """Returns each cell's entries as places among the distinct tokens, and those tokens."""
    lists = pc.split_pattern(cells, ",")
    entries = convert(pc.list_flatten(lists), Kind.CATEGORY, notation).dictionary_encode()
    return pa.ListArray.from_arrays(lists.offsets, entries.indices), entries.dictionary


def _padding(
    columns: Columns,
    name: str,
    features: FeaturesConfig,
    sample: ListSample,
    tokens: pa.Array,
    earlier: Vocabulary | Ordered | None,
) -> list[str]:
    if earlier:
        return resolve(earlier.padding, tokens)[0]
    if features.padding and name in features.padding:
        return convert(pa.array([features.padding[name]]), Kind.CATEGORY).to_pylist()
    if padding := sample.padding():
        columns.notes.append(f"{padding[0]!r} pads the lists in {name!r}, and is ignored. features.padding sets that.")
    return padding


def _fit_vocabulary(
    columns: Columns, name: str, features: FeaturesConfig, earlier: Vocabulary | None, in_histories: list[pa.Array]
) -> Vocabulary:
    column, train, shipped = columns.read(name).combine_chunks(), columns.train, columns.shipped
    tokens, codes = column.dictionary, column.indices.to_numpy()
    counts = [np.bincount(codes[rows], minlength=len(tokens)) for rows in (train, shipped)]
    empty = pc.equal(tokens, "").to_numpy(zero_copy_only=False)
    slots, missing = 1, float(counts[1][empty].sum() / counts[1].sum())
    padding, ubiquitous = [], []
    if columns.kinds[name] is Kind.LIST:
        lists, tokens = _split(tokens, columns.notation)
        entry, sample = lists.values.to_numpy(), ListSample(lists, codes[shipped], tokens)
        padding = _padding(columns, name, features, sample, tokens, earlier)
        ubiquitous, owner = sample.ubiquitous(), pc.list_parent_indices(lists).to_numpy()
        filled = ~pc.is_in(tokens, pa.array(["", *padding])).to_numpy(zero_copy_only=False)
        lengths = np.bincount(owner, filled[entry], len(lists))[codes[shipped]]
        slots = max(count_slots(lengths, features.max_list_length), earlier.slots if earlier else 1)
        if cut := int((lengths > slots).sum()):
            columns.notes.append(
                f"{cut:,} lists in {name!r} are cut to {slots} entries. features.max_list_length sets that."
            )
        counts = [filled * np.bincount(entry, c[owner], len(tokens)) for c in counts]
    if name in features.hashed:
        return Vocabulary([], 0, features.hashed[name], slots, missing, padding=padding)

    if in_histories:
        # They add only what no row has as its own value. Otherwise a rare item would be known if it was clicked.
        others = pa.concat_arrays(in_histories).unique()
        if len(others) and not (pc.is_in(others, tokens).true_count or earlier):
            columns.notes.append(f"No value of {name!r} is in the sequences that share it. Check features.sequence.")
        others = others.filter(pc.invert(pc.is_in(others, tokens)))
        tokens, empty = pa.concat_arrays([tokens, others]), np.append(empty, np.zeros(len(others), bool))
        counts = [np.append(each, np.full(len(others), features.min_count)) for each in counts]
    old, is_old = resolve(earlier.tokens if earlier else [], tokens)
    table = pa.table({"token": tokens, "train": counts[0], "shipped": counts[1], "code": np.arange(len(tokens))})
    table = table.filter((counts[1] >= features.min_count) & ~is_old)
    table = table.sort_by([("train", "descending"), ("token", "ascending")])
    if earlier and len(table) and len(old) >= features.max_vocabulary:
        columns.notes.append(f"{name!r} has reached features.max_vocabulary, so its new values count as unseen.")
    table = table.slice(0, features.max_vocabulary - len(old))
    trained = table["code"].to_numpy()[table["train"].to_numpy() >= features.min_count]
    unseen = 0.0
    if columns.kinds[name] is Kind.CATEGORY and columns.held_out.any():
        seen = is_old | empty
        seen[trained] = True
        unseen = float(1 - seen[codes[columns.held_out]].mean())
    known = old + table["token"].to_pylist()
    places = [known.index(token) for token in ubiquitous if token in known]
    return Vocabulary(known, len(old) + len(trained), 0, slots, missing, unseen, padding, sorted(places))


def _fit_distribution(values: np.ndarray) -> Distribution:
    finite = np.sort(values[np.isfinite(values)]).astype(np.float64).clip(-LARGEST, LARGEST)
    missing = float(np.isnan(values).mean())
    if not len(finite):
        finite = np.zeros(1)
    low, center, high = np.quantile(finite, [0.05, 0.5, 0.95], method="inverted_cdf").tolist()
    # Ties count for less, or a count that is mostly 0 would have all its other values squeezed into a few quantiles.
    distinct, counts = np.unique(finite, return_counts=True)
    weights = counts.astype(np.float64)
    for _ in range(30):
        weights = np.minimum(counts, weights.sum() / min(_FEWEST_STEPS, len(distinct)))
    quantiles = np.quantile(distinct, np.linspace(0, 1, QUANTILES + 1), method="inverted_cdf", weights=weights).tolist()
    # A column that is nearly always one value takes its spread from the other values.
    spread = high - low or (np.median(np.abs(finite[finite != center] - center)) if finite[0] < finite[-1] else 1.0)
    return Distribution(quantiles, center, float(max(spread, 1e-30)), missing)
