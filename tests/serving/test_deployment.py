import os
import re
from inspect import signature
from pathlib import Path

import yaml
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, wrappers_pb2
from tensorflow_serving.config import model_server_config_pb2

import tfrec_debias as td
from tfrec_debias.workflows.serve import BINARY, serve

FOLDER = Path(__file__).parents[2] / "serving"

# tensorflow-serving-api leaves out these messages, so the fields in use are declared as TF Serving has them.
UNSHIPPED = """
name: "unshipped.proto" syntax: "proto3" dependency: "google/protobuf/wrappers.proto"
message_type {
  name: "BatchingParameters"
  field { name: "max_batch_size" number: 1 type_name: ".google.protobuf.Int64Value" }
  field { name: "batch_timeout_micros" number: 2 type_name: ".google.protobuf.Int64Value" }
  field { name: "max_enqueued_batches" number: 3 type_name: ".google.protobuf.Int64Value" }
  field { name: "num_batch_threads" number: 4 type_name: ".google.protobuf.Int64Value" }
}
message_type {
  name: "PrometheusConfig"
  field { name: "enable" number: 1 type: TYPE_BOOL }
  field { name: "path" number: 2 type: TYPE_STRING }
}
message_type { name: "MonitoringConfig" field { name: "prometheus_config" number: 1 type_name: ".PrometheusConfig" } }
"""


def unshipped(name):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(wrappers_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(text_format.Parse(UNSHIPPED, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))()


def parse(name, message):
    return text_format.Parse((FOLDER / name).read_text(), message)


def test_the_configs_parse_and_agree():
    newest, canary = (
        parse(name, model_server_config_pb2.ModelServerConfig()).model_config_list.config[0]
        for name in ("models.config", "canary.config")
    )
    assert newest.base_path == canary.base_path == "/models/demo"
    assert set(canary.version_labels) == {"stable", "canary"}
    assert set(canary.version_labels.values()) == set(canary.model_version_policy.specific.versions)
    assert parse("monitoring.config", unshipped("MonitoringConfig")).prometheus_config.enable
    batching = parse("batching.config", unshipped("BatchingParameters"))
    assert batching.max_batch_size.value >= signature(td.Client).parameters["chunk_rows"].default


def test_the_image_and_the_compose_file_name_what_is_there():
    named = set(re.findall(r"/config/(\w+\.config)", (FOLDER / "Dockerfile").read_text()))
    assert named | {"canary.config"} == {path.name for path in FOLDER.glob("*.config")}
    services = yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"]
    assert services["gpu"]["build"]["args"] == {"VARIANT": "-gpu"}
    assert all(port.startswith("127.0.0.1:") for service in services.values() for port in service["ports"])


def test_the_server_gets_sigterm_and_grpc_clients_move_between_replicas():
    assert all(each["init"] for each in yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"].values())
    pod = next(yaml.safe_load_all((FOLDER / "kubernetes.yaml").read_text()))["spec"]["template"]["spec"]
    assert pod["shareProcessNamespace"]
    assert re.search(r"--grpc_channel_arguments=grpc.max_connection_age_ms=\d+", " ".join(pod["containers"][0]["args"]))


def test_for_port_0_the_binary_gets_free_ports_and_the_urls_name_them(tmp_path, monkeypatch, capfd):
    (tmp_path / "m/1").mkdir(parents=True)
    (tmp_path / BINARY).write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / BINARY).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    serve(tmp_path / "m", name=None, host=None, port=0, rest_port=0, built_in=False)
    printed = capfd.readouterr().out
    ports = re.findall(r"port=(\d+)", printed)
    assert len(set(ports) - {"0"}) == 2
    assert re.findall(r"127.0.0.1:(\d+)", printed) == ports


def test_the_kubernetes_manifest_agrees_with_the_image():
    deployment, service = yaml.safe_load_all((FOLDER / "kubernetes.yaml").read_text())
    pod, image = deployment["spec"]["template"], (FOLDER / "Dockerfile").read_text()
    (container,) = pod["spec"]["containers"]
    assert service["spec"]["selector"] == deployment["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert [port["containerPort"] for port in container["ports"]] == list(map(int, re.findall(r"port=(\d+)", image)))
    assert [port["targetPort"] for port in service["spec"]["ports"]] == [port["name"] for port in container["ports"]]
    assert f"COPY ready.sh {container['readinessProbe']['exec']['command'][1]}" in image
    metrics = parse("monitoring.config", unshipped("MonitoringConfig")).prometheus_config
    assert pod["metadata"]["annotations"]["prometheus.io/path"] == metrics.path
