"""Vectors: cells that each hold a list of numbers, all of one length."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.cells.guesses import WrongGuessError
from tfrec_debias.data.cells.kinds import BadValueError, Kind, Notation, convert, plain, refuse, text_or_null

MAX_LENGTH = 4_096


def to_vectors(column: pa.Array, notation: Notation) -> pa.Array:
    """Returns lists of float32. A cell that is empty, or holds nothing but gaps, becomes null."""
    lists = column if pa.types.is_nested(column.type) else _split(column, notation)
    lists = lists.cast(pa.large_list(lists.type.value_type) if hasattr(lists.type, "value_type") else pa.null())
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    refuse(column, pa.array(lengths > MAX_LENGTH), f"has more than the limit of {MAX_LENGTH:,} numbers.")
    offsets, entries = np.append(0, lengths.cumsum()), plain(lists.flatten())
    try:
        values = convert(entries, Kind.NUMBER).cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    except BadValueError as error:
        row = int(np.searchsorted(offsets, error.row, side="right")) - 1
        problem = f"holds {str(entries[error.row].as_py())[:20]!r}, which is not a number. Write it as [0.5, -1.2]."
        raise BadValueError(row, column[row].as_py(), problem) from None

    def count(marked: np.ndarray) -> np.ndarray:
        return np.diff(np.searchsorted(np.flatnonzero(marked), offsets))

    missing = count(np.isnan(values)) == lengths
    problem = "has a gap or an infinite number. Give all of a vector's numbers, or leave the cell empty."
    refuse(column, pa.array((count(~np.isfinite(values)) > 0) & ~missing), problem)
    return pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(missing))


def _split(column: pa.Array, notation: Notation) -> pa.Array:
    """JSON and SQL put commas between the numbers, NumPy spaces, and other programs a semicolon or a bar."""
    text = pc.utf8_trim(text_or_null(column), "[]{}() \t\r\n")
    if notation.decimal == ",":
        text = pc.if_else(pc.match_substring_regex(text, "[;|]"), pc.replace_substring(text, ",", "."), text)
    if (has_commas := pc.match_substring(text, ",")).false_count:
        text = pc.if_else(has_commas, text, pc.replace_substring_regex(text, r"\s*[;|]\s*|\s+", ","))
    lists = pc.split_pattern(text, ",")
    return pa.ListArray.from_arrays(lists.offsets, pc.ascii_trim_whitespace(lists.values))


class VectorLengths:
    """The length of each vector column: a model's, or in training the commonest of the first vectors read."""

    def __init__(self, known: Mapping[str, int] | None = None) -> None:
        self.known = dict(known or {})
        self._guessed: set[str] = set()

    def check(self, name: str, lists: pa.Array) -> None:
        lengths = pc.list_value_length(lists)
        if name not in self.known:
            if lists.null_count == len(lists):
                self._guessed.add(name)
                return
            counts = pc.value_counts(lengths.drop_null())
            self.known[name] = counts.field("values")[np.argmax(counts.field("counts"))].as_py()
            if name in self._guessed:
                raise WrongGuessError
        if (wrong := pc.not_equal(lengths, self.known[name])).true_count:
            found = lengths.filter(wrong)[0]
            refuse(lists, wrong, f"has the length {found}, and this feature's vectors have {self.known[name]}.")

    def padded(self, name: str, lists: pa.Array) -> pa.FixedSizeListArray:
        """Returns the vectors as the served model takes them, with NaN throughout a missing one."""
        self.check(name, lists)
        matrix = np.full((len(lists), length := self.known.get(name, 1)), np.nan, np.float32)
        matrix[np.asarray(lists.is_valid())] = lists.flatten().to_numpy().reshape(-1, length)
        return from_matrix(matrix)


def from_matrix(matrix: np.ndarray) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def to_matrix(vectors: pa.FixedSizeListArray) -> np.ndarray:
    return vectors.flatten().to_numpy(zero_copy_only=False).reshape(-1, vectors.type.list_size)


def hashable(column: pa.Array) -> np.ndarray:
    """Returns one value for each row, which for a vector is its bytes."""
    if not pa.types.is_fixed_size_list(column.type):
        return column.to_numpy(zero_copy_only=False)
    return np.array([row.tobytes() for row in to_matrix(column)], object)
