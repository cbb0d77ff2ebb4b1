# `trift dev` in one container, watching a folder of jobs:
#
#   JOBS=/path/to/jobs docker compose -f docker/compose.dev.yaml up
services:
  trift:
    image: ${IMAGE:-trift}
    pull_policy: never
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # --insecure lets Trift listen on the container's network. The host publishes it on loopback only.
    command: [dev, --insecure, --watch, /jobs]
    environment:
      TRIFT_ADVERTISE: trift:9092
      TRIFT_LISTENER: host=0.0.0.0:19092,advertise=127.0.0.1:${KAFKA_PORT_1:-9092}
    ports:
      - 127.0.0.1:${KAFKA_PORT_1:-9092}:19092
      - 127.0.0.1:${HTTP_PORT:-8080}:8080
    volumes:
      - ${JOBS:-./jobs}:/jobs:ro
      - data:/var/lib/trift
    healthcheck:
      test: [CMD, /usr/local/bin/trift, health]
      interval: 5s
      timeout: 10s
      start_period: 1m
    restart: unless-stopped
    stop_grace_period: 30s

volumes:
  data:
