# Serves saved_models/ as models.config says:  docker compose -f serving/compose.yaml up --wait cpu   (or gpu)
# With stable and canary labels, put MODELS=canary before that.
x-server: &server
  command: ["--model_config_file=/config/${MODELS:-models}.config"]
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
