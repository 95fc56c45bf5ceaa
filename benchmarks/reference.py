"""A made-up log in the shape of the ExtraDebias paper's: 56 sparse and 306 dense features, about 5% clicked."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

SIZES = [1_000_000, 500_000, *[50_000] * 6, *np.geomspace(2, 1_000, 48).astype(int)]
SPARSE, DENSE = [f"s{number}" for number in range(len(SIZES))], [f"d{number}" for number in range(306)]
SHAPE = {"embedding_dim": 16, "cross_layers": 3, "rank": 64, "hidden_units": [256, 128, 64]}
"""A large DCN, on which steps and serving are timed."""
PART_ROWS = 200_000


def reference_log(rows: int, sample: int = 0) -> pd.DataFrame:
    """Ids are Zipf-distributed. No row with d0 above 1.2 is ever clicked. Each `sample` is of the same platform."""
    world, random = np.random.default_rng(0), np.random.default_rng([1, sample])
    ids = [(np.exp(random.random(rows) * np.log(size + 1)) - 1).astype(np.int32) for size in SIZES]
    dense = random.standard_normal((len(DENSE), rows), np.float32)

    def score() -> np.ndarray:
        by_id = sum(
            world.normal(0, 0.3 if size > 1_000 else 0.08, size)[own] for size, own in zip(SIZES, ids, strict=True)
        )
        slopes = world.normal(0, 0.25, len(DENSE)) * (np.arange(len(DENSE)) < 12)
        return by_id - by_id.mean() + slopes.astype(np.float32) @ dense + 0.3 * dense[1] * dense[2]

    interest, intent = score(), score()
    clicked = (random.random(rows) < expit(interest - 3.4)) & (dense[0] <= 1.2)
    ordered = clicked & (random.random(rows) < expit(0.5 * interest + 0.7 * intent - 3))
    return pd.DataFrame(
        {**dict(zip(SPARSE + DENSE, [*ids, *dense], strict=True)), "clicked": clicked, "ordered": ordered}
    )


def write_log(folder: Path, rows: int, first_sample: int) -> None:
    folder.mkdir()
    for sample, start in enumerate(range(0, rows, PART_ROWS), first_sample):
        part = reference_log(min(PART_ROWS, rows - start), sample)
        part.to_parquet(folder / f"{sample}.parquet", use_dictionary=SPARSE, row_group_size=50_000)
