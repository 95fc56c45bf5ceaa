"""Categories as fingerprints, which is all that a run or a model stores of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

_OPENING, _CLOSING = "<fingerprint ", ">"


def fingerprint(tokens: Any) -> tf.Tensor:
    """Numbers are looked up faster than text. Among 10 million tokens, two share one once in 100,000 models."""
    return tf.strings.to_hash_bucket_fast(tf.convert_to_tensor(tokens, tf.string), 2**62)


def token_keys(tokens: Sequence[str]) -> np.ndarray:
    """Returns the fingerprints of a vocabulary. A placeholder counts as the category that it stands for."""
    keys = np.array(fingerprint(np.array(tokens, object)))
    for place, token in enumerate(tokens):
        if token.startswith(_OPENING) and (digits := token[len(_OPENING) : -1]).isdecimal() and len(digits) < 20:
            keys[place] = int(digits) % 2**62
    return keys


def is_concealed(token: str) -> bool:
    return token.startswith(_OPENING)


def conceal(tokens: Sequence[str]) -> list[str]:
    return [f"{_OPENING}{key}{_CLOSING}" for key in token_keys(tokens).tolist()]


def resolve(known: Sequence[str], values: pa.Array) -> tuple[list[str], np.ndarray]:
    """Replaces the placeholders in `known` that stand for one of `values`. Also tells which `values` are known."""
    if not known:
        return [], np.zeros(len(values), bool)
    texts = ["", *values.to_pylist()]
    text_keys, known_keys = token_keys(texts), token_keys(known)
    found = dict(zip(text_keys.tolist(), texts, strict=True))
    resolved = [found.get(key, token) for key, token in zip(known_keys.tolist(), known, strict=True)]
    return resolved, np.isin(text_keys[1:], known_keys)
