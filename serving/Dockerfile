# TF Serving with a readiness check. For a GPU: --build-arg VARIANT=-gpu
ARG VERSION=2.21.0
ARG VARIANT=
FROM tensorflow/serving:${VERSION}${VARIANT}

COPY *.config /config/
COPY ready.sh /usr/local/bin/ready.sh

ENV MODEL_NAME=demo
# On a GPU: take memory as it is needed, and multiply in full float32, as `predict` does.
ENV TF_FORCE_GPU_ALLOW_GROWTH=true NVIDIA_TF32_OVERRIDE=0
HEALTHCHECK --interval=5s --timeout=3s --start-period=60s CMD ["bash", "/usr/local/bin/ready.sh"]
ENTRYPOINT [ \
    "tensorflow_model_server", "--port=8500", "--rest_api_port=8501", \
    "--model_config_file_poll_wait_seconds=5", "--allow_version_labels_for_unavailable_models", \
    "--enable_batching", "--batching_parameters_file=/config/batching.config", \
    "--monitoring_config_file=/config/monitoring.config" \
]
CMD ["--model_config_file=/config/models.config"]
