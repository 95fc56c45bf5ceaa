"""A SavedModel as one file, which an object store can show all at once."""

from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

MOST_BYTES = 1_900_000_000
"""A protocol buffer cannot exceed 2 GiB."""
_START = "__saved_model_init_op"


def write_single_file(saved_model: Path, path: Path) -> None:
    """Writes a saved_model.pb that needs no other file. Its start-up op assigns the weights from constants."""
    saved = saved_model_pb2.SavedModel.FromString((saved_model / "saved_model.pb").read_bytes())
    (meta,) = saved.meta_graphs
    nodes = meta.graph_def.node
    start = next(node for node in nodes if node.name == meta.signature_def[_START].outputs[_START].name)
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        SavedModelLoader(str(saved_model)).load(session, ["serve"])
        handles = [op for op in session.graph.get_operations() if op.type == "VarHandleOp"]
        reads = {
            op.name: tf.raw_ops.ReadVariableOp(resource=op.outputs[0], dtype=op.get_attr("dtype")) for op in handles
        }
        values = session.run(reads)
    for name, value in values.items():
        tensor = tf.make_tensor_proto(value, reads[name].dtype)
        dtype = {"dtype": {"type": tensor.dtype}}
        nodes.add(name=f"{name}/weights", op="Const", attr=dtype | {"value": {"tensor": tensor}})
        nodes.add(name=f"{name}/assign_weights", op="AssignVariableOp", input=[name, f"{name}/weights"], attr=dtype)
        start.input.append(f"^{name}/assign_weights")
    meta.ClearField("saver_def")  # so that no loader looks for a checkpoint
    path.write_bytes(saved.SerializeToString())
