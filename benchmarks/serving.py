"""Latency at the paper's size, against a stock Keras export of the same network: python benchmarks/serving.py"""

import json
import subprocess
import sys
import time
from contextlib import closing, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
import pyarrow as pa
import tensorflow as tf
import urllib3
from reference import DENSE, SPARSE, reference_log, write_log
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import tfrec_debias as td
from tfrec_debias._keras import keras
from tfrec_debias.data.tables.inputs import to_arrays
from tfrec_debias.evaluation.comparison import markdown_table
from tfrec_debias.serving import tensors
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.records import to_ranking, to_record

ROWS, FILE_ROWS, ROUNDS, SECONDS = 50_000, 100_000, 5, 0.5
USERS = [*SPARSE[::2], *DENSE[::2]]
"""The half of the features that one user's candidates share."""


def export_stock(log, path: Path) -> None:
    """One lookup and one embedding layer for each feature, one Normalization, and then the same DCN."""
    with closing(td.features.encode(log, click="clicked", categorical=SPARSE, numeric=DENSE)) as table:
        statistics, ours = table.encoder.statistics, td.backbones.DCN(table.encoder.layout)
    inputs = {
        name: keras.Input((), name=name, dtype=tf.string if name in SPARSE else tf.float32) for name in SPARSE + DENSE
    }
    parts = []
    for name, vocabulary in statistics.categorical.items():
        lookup = keras.layers.StringLookup(vocabulary=vocabulary.tokens)
        parts.append(keras.layers.Embedding(lookup.vocabulary_size(), ours.embedding.dim)(lookup(inputs[name])))
    scaled = keras.layers.Normalization(mean=0.0, variance=2.0)(tf.stack([inputs[name] for name in DENSE], 1))
    # Ours has two forms of each number. The second copy stands in for the rank, so that the networks are equal.
    logits = ours.towers[0](keras.layers.Concatenate()([*parts, scaled, scaled]))
    keras.Model(inputs, {"ctr": keras.layers.Activation("sigmoid")(logits[:, 0])}).export(str(path))


def export_inputs_alone(path: Path) -> None:
    """What it costs any graph to take that many inputs."""

    @tf.function
    def stack(inputs):
        return {"ctr": sum(tf.size(tf.stack([inputs[name] for name in names])) for names in (SPARSE, DENSE))}

    specs = {name: tf.TensorSpec([None], tf.string if name in SPARSE else tf.float32, name) for name in SPARSE + DENSE}
    tf.saved_model.save(tf.Module(), str(path), signatures=stack.get_concrete_function(specs))


def measure(calls: dict) -> dict[str, np.ndarray]:
    """Medians in milliseconds, on the clock and of this process's CPU time, which leaves out the server's.

    The calls take turns, so that a busy moment slows them all.
    """
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            call()
            ends = time.perf_counter() + SECONDS
            while (started := time.perf_counter()) < ends:
                used = time.process_time()
                call()
                times[name].append([time.perf_counter() - started, time.process_time() - used])
    return {name: 1000 * np.median(each, axis=0) for name, each in times.items()}


def calls_for(frame, model, graphs: dict[str, Graph], urls: list[str]) -> dict:
    user = frame[USERS].to_dict("records")[0]
    candidates, frame = frame.drop(columns=USERS), frame.assign(**user).copy()
    as_text = frame.astype(dict.fromkeys(SPARSE, str))
    columns = to_arrays(pa.table({name: pa.array(column.to_numpy()) for name, column in model.inputs(frame).items()}))
    request = predict_pb2.PredictRequest(model_spec={"name": "m"})
    for name, column in columns.items():
        tensors.fill(request.inputs[name], column)
    stub = prediction_service_pb2_grpc.PredictionServiceStub(grpc.insecure_channel(urls[0].split("/")[2]))
    body = json.dumps(
        {"inputs": {name: column.tolist() for name, column in columns.items()}}, default=bytes.decode
    ).encode()
    ranking = {"requests": np.array([to_ranking(columns)], object)}
    records = [to_record({name: column[[row]] for name, column in columns.items()}) for row in range(len(frame))]
    examples = {"examples": np.array(records, object)}
    clients = [td.Client(url) for url in urls]
    return {
        **{name: lambda graph=graph: graph(columns) for name, graph in graphs.items()},
        "our graph, rank": lambda: graphs["our graph"](ranking, "rank"),
        "our graph, serving_examples": lambda: graphs["our graph"](examples, "serving_examples"),
        "gRPC, a ready request": lambda: stub.Predict(request),
        "REST, a ready request": lambda: urllib3.request("POST", f"{urls[1]}:predict", body=body).json()["outputs"],
        "Model.predict": lambda: model.predict(frame),
        "Model.predict, ids as text": lambda: model.predict(as_text),
        "Client.predict, gRPC": lambda: clients[0].predict(frame),
        "Client.predict, REST": lambda: clients[1].predict(frame),
        "Client.rank, gRPC": lambda: clients[0].rank(user, candidates),
        "Client.rank, REST": lambda: clients[1].rank(user, candidates),
    }


def main(folder: Path) -> None:
    log = reference_log(ROWS + 500)
    log, new = log[:ROWS], log[ROWS:]
    model = td.fit(log, click="clicked", categorical=SPARSE, numeric=DENSE, refit=False, max_epochs=1, verbose=False)
    with redirect_stdout(sys.stderr):  # Keras lists every variable
        export_stock(log, folder / "stock")
    export_inputs_alone(folder / "inputs")
    graphs = {"stock graph": Graph(folder / "stock"), "our graph": Graph(model.path / "saved_model")}
    graphs["the inputs alone"] = Graph(folder / "inputs")
    command = [
        sys.executable,
        "-m",
        "tfrec_debias.cli",
        "serve",
        model.path,
        "--built-in",
        "--name=m",
        "--port=0",
        "--rest-port=0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            urls = [server.stdout.readline().strip() for _ in range(2)]
            one, many = (measure(calls_for(new[:rows], model, graphs, urls)) for rows in (1, 500))
        finally:
            server.terminate()
    header = ["milliseconds", "1 row", "CPU", "500 rows", "CPU"]
    print(markdown_table([header, *([name, *(f"{x:.2f}" for x in [*one[name], *many[name]])] for name in one)]))
    for name in ("our graph", "our graph, rank"):
        print(
            f"{name}, over the stock one's CPU time:", *(f"{t[name][1] / t['stock graph'][1]:.2f}" for t in (one, many))
        )
    write_log(folder / "new", FILE_ROWS, 1)
    (times,) = measure({"file": lambda: model.predict_to_file(folder / "new", folder / "scores.parquet")}).values()
    print(f"A Parquet file of {FILE_ROWS:,} rows: {times[0] / 1000:.1f} s, and {times[1] / 1000:.1f} s of CPU time")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
