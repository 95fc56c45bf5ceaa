# Serves saved_models/orders:  MODEL_NAME=orders docker compose -f serving/compose.yaml up --wait cpu   (or gpu)
# MODELS=models or MODELS=canary serves what that .config says instead.
x-server: &server
  init: true # as process 1, the server would ignore SIGTERM
  command:
    - --model_name=${MODEL_NAME:-demo}
    - --model_base_path=/models/${MODEL_NAME:-demo}
    - --model_config_file=${MODELS:+/config/${MODELS}.config}
  environment:
    MODEL_NAME: ${MODEL_NAME:-demo} # the model that readiness waits for
  ports: ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
  volumes:
    - ../saved_models:/models:ro
    - .:/config:ro # the folder and not its files, so that the server sees an edit

services:
  cpu:
    <<: *server
    build: .
  gpu:
    <<: *server
    profiles: [gpu]
    build: {context: ., args: {VARIANT: -gpu}}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
