# `trift dev` on a folder of jobs:
#
#   JOBS=/path/to/jobs docker compose -f docker/compose.yaml up
#
# These variables do not begin with TRIFT_, since a `trift` in the same shell would refuse them as unknown settings.
services:
  trift:
    image: ${IMAGE:-trift}
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # --insecure lets Trift listen on the container's network. The host publishes it on loopback only.
    command: [dev, --insecure, /jobs]
    environment:
      # The Kafka port is the same inside and out, so that one advertised address serves both the host's clients
      # and the processor in the container.
      TRIFT_KAFKA_ADDR: 0.0.0.0:${KAFKA_PORT:-9092}
      TRIFT_ADVERTISE: 127.0.0.1:${KAFKA_PORT:-9092}
      TRIFT_REPLACE: ${REPLACE:-false}
    ports:
      - 127.0.0.1:${KAFKA_PORT:-9092}:${KAFKA_PORT:-9092}
      - 127.0.0.1:${HTTP_PORT:-8080}:8080
    volumes:
      - ${JOBS:-../examples/jobs}:/jobs:ro
      - data:/var/lib/trift
    healthcheck:
      # The image has no curl.
      test:
        - CMD
        - bash
        - -c
        - >-
          exec 3<>/dev/tcp/127.0.0.1/8080 && printf 'GET /readyz HTTP/1.0\r\nHost: localhost\r\n\r\n' >&3 &&
          read -r _ status _ <&3 && [ "$$status" = 200 ]
      interval: 5s
      timeout: 5s
      start_period: 1m
    stop_grace_period: 30s

volumes:
  data:
