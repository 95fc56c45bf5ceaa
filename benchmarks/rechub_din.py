"""Trains torch-rechub's DIN on encoded rows. histories.py runs it in an environment of its own."""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import log_loss
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models.ranking import DIN

DIM, BATCH, MOST_EPOCHS = 8, 1024, 8
folder, seed, learning_rate = Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
stored = dict(np.load(folder / "rows.npz"))
label, part, item = stored.pop("label"), stored.pop("part"), str(stored.pop("item"))
sequences, sizes = stored.pop("sequences").tolist(), dict(zip(stored.pop("names"), stored.pop("sizes"), strict=True))
torch.manual_seed(seed)


def feature(name: str) -> SequenceFeature | SparseFeature:
    if stored[name].ndim == 1:
        return SparseFeature(name, int(sizes[name]), DIM, padding_idx=0)
    options = {"pooling": "concat", "shared_with": item} if name in sequences else {"pooling": "mean"}
    return SequenceFeature(name, int(sizes[name]), DIM, padding_idx=0, **options)


class WithNumbers(DIN):
    """The stock DIN drops dense features, so they join the input of its MLP here."""

    def __init__(self, numbers: list[str], *arguments: object) -> None:
        super().__init__(*arguments)
        self.numbers, self.mlp = numbers, type(self.mlp)(self.all_dims + len(numbers), dims=[64, 32], activation="dice")
        self.mlp.register_forward_pre_hook(lambda _, inputs: torch.cat([inputs[0], self.dense], 1))

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        self.dense = torch.stack([batch[name] for name in self.numbers], 1)
        return super().forward(batch)


others = [feature(name) for name in sizes if name not in (item, *sequences)]
numbers, target = [name for name in stored if name not in sizes], feature(item)
model = WithNumbers(numbers, others, [*map(feature, sequences)], [target] * len(sequences), {}, {"dims": [36]})
optimizer = torch.optim.Adam(model.parameters(), learning_rate, weight_decay=1e-5)


def rates(rows: np.ndarray) -> torch.Tensor:
    return model({name: torch.from_numpy(column[rows]) for name, column in stored.items()})


def predict(rows: np.ndarray) -> np.ndarray:
    model.eval()
    with torch.no_grad():
        return np.concatenate([rates(each) for each in np.array_split(rows, len(rows) // BATCH)])


train, validation, test = (np.flatnonzero(part == each) for each in range(3))
random, best = np.random.default_rng(seed), np.inf
for _ in range(MOST_EPOCHS):
    model.train()
    for rows in np.array_split(random.permutation(train), len(train) // BATCH):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy(rates(rows), torch.from_numpy(label[rows]).float()).backward()
        optimizer.step()
    if (loss := log_loss(label[validation], predict(validation))) >= best:
        break
    best = loss
    np.savez(folder / "result.npz", validation_loss=loss, rates=predict(test))
