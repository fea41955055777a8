# MODEL_DIR=/path/to/saved_model docker compose up
services:
  serving:
    image: tensorflow/serving:${SERVING_VERSION:-latest}
    command:
      - --model_config_file=/config/models.config
      - --file_system_poll_wait_seconds=5
    # TF Serving has no authentication, so its ports are open to this host only.
    ports:
      - 127.0.0.1:8500:8500 # gRPC
      - 127.0.0.1:8501:8501 # REST
    volumes:
      - ./models.config:/config/models.config:ro
      - ${MODEL_DIR:?Set MODEL_DIR to the absolute path of the folder of versions}:/models/model:ro
    restart: unless-stopped
