# Serves the models in models.config from saved_models/: docker compose -f serving/compose.yaml up
services:
  serving:
    image: tensorflow/serving
    command: ["--model_config_file=/config/models.config"]
    ports: ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    volumes:
      - ../saved_models:/models:ro
      - ./models.config:/config/models.config:ro
