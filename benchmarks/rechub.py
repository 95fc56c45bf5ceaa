"""Prints the rows a second and the peak memory of torch-rechub. speed.py runs it in an environment of its own."""

import json
import resource
import sys
import time

import torch
from torch_rechub.basic.features import DenseFeature, SparseFeature
from torch_rechub.models.ranking import DCNv2

sizes, numbers, shape, batch_size, steps = json.loads(sys.argv[1])
sparse = [SparseFeature(f"s{place}", size, shape["embedding_dim"]) for place, size in enumerate(sizes)]
dense = [DenseFeature(f"d{place}") for place in range(numbers)]
mlp = {"dims": shape["hidden_units"]}
model = DCNv2(sparse + dense, shape["cross_layers"], mlp, low_rank=shape["rank"], num_experts=1)
optimizer, label = torch.optim.Adam(model.parameters()), (torch.rand(batch_size) < 0.05).float()
batch = {
    each.name: ((each.vocab_size + 1) ** torch.rand(batch_size) - 1).long().clamp(max=each.vocab_size - 1)
    for each in sparse
}
batch |= {each.name: torch.randn(batch_size) for each in dense}
for count in (2, steps):  # the first two warm it up
    started = time.perf_counter()
    for _ in range(count):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy(model(batch), label).backward()
        optimizer.step()
print(steps * batch_size / (time.perf_counter() - started), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
