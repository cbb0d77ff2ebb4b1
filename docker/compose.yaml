# Three brokers, two processors and a generator of orders. docs/docker.md has the addresses and the variables.
#
#   docker compose -f docker/compose.yaml up
#   curl http://127.0.0.1:8080/v1/jobs/cafe/views/product_totals
#
# The variables do not begin with TRIFT_, since a `trift` in the same shell would refuse them as unknown settings.

x-container: &container
  image: ${IMAGE:-trift}
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Docker passes a stopped container's name on to the host's resolver, which may be slow to deny it.
  dns_opt: ["timeout:1", "attempts:1"]
  # A container that is cut off closes no connection. With these its peers give up on one in about 5 s.
  sysctls:
    net.ipv4.tcp_keepalive_time: 2
    net.ipv4.tcp_keepalive_intvl: 1
    net.ipv4.tcp_keepalive_probes: 3
    net.ipv4.tcp_retries2: 4
    net.ipv4.tcp_syn_retries: 1
  cpus: 1
  mem_limit: 256m
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

x-healthcheck: &healthcheck
  test: [CMD, /usr/local/bin/trift, health]
  interval: 5s
  timeout: 10s
  start_period: 1m

x-broker: &broker
  <<: *container
  healthcheck: *healthcheck
  cpus: ${BROKER_CPUS:-1}
  mem_limit: ${BROKER_MEMORY:-1g}
  command: [broker]

# TRIFT_INSECURE lets a server listen on the containers' network. The host publishes ports on loopback only.
x-broker-settings: &broker-settings
  TRIFT_INSECURE: "true"
  TRIFT_HTTP_ADDR: 0.0.0.0:9644
  TRIFT_RAFT_ADDR: 0.0.0.0:9192
  TRIFT_PEERS: 1=broker-1:9192,2=broker-2:9192,3=broker-3:9192
  TRIFT_DEFAULT_PARTITIONS: "4"

x-brokers: &brokers broker-1:9092,broker-2:9092,broker-3:9092

x-healthy-brokers: &healthy-brokers
  broker-1: { condition: service_healthy }
  broker-2: { condition: service_healthy }
  broker-3: { condition: service_healthy }

services:
  broker-1:
    <<: *broker
    # The other services run the image that this one builds.
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      <<: *broker-settings
      TRIFT_NODE_ID: "1"
      TRIFT_ADVERTISE: broker-1:9092
      TRIFT_LISTENER: host=0.0.0.0:19092,advertise=127.0.0.1:${KAFKA_PORT_1:-9092}
    ports:
      - 127.0.0.1:${KAFKA_PORT_1:-9092}:19092
      - 127.0.0.1:${REGISTRY_PORT_1:-9644}:9644
    volumes: ["broker-1:/var/lib/trift"]

  broker-2:
    <<: *broker
    environment:
      <<: *broker-settings
      TRIFT_NODE_ID: "2"
      TRIFT_ADVERTISE: broker-2:9092
      TRIFT_LISTENER: host=0.0.0.0:19092,advertise=127.0.0.1:${KAFKA_PORT_2:-9093}
    ports:
      - 127.0.0.1:${KAFKA_PORT_2:-9093}:19092
      - 127.0.0.1:${REGISTRY_PORT_2:-9645}:9644
    volumes: ["broker-2:/var/lib/trift"]

  broker-3:
    <<: *broker
    environment:
      <<: *broker-settings
      TRIFT_NODE_ID: "3"
      TRIFT_ADVERTISE: broker-3:9092
      TRIFT_LISTENER: host=0.0.0.0:19092,advertise=127.0.0.1:${KAFKA_PORT_3:-9094}
    ports:
      - 127.0.0.1:${KAFKA_PORT_3:-9094}:19092
      - 127.0.0.1:${REGISTRY_PORT_3:-9646}:9644
    volumes: ["broker-3:/var/lib/trift"]

  processor:
    <<: *container
    healthcheck: *healthcheck
    cpus: ${PROCESSOR_CPUS:-2}
    mem_limit: ${PROCESSOR_MEMORY:-2g}
    deploy:
      replicas: 2
    command: [processor, --watch, /jobs]
    environment:
      TRIFT_INSECURE: "true"
      TRIFT_BROKERS: *brokers
    volumes:
      - ${JOBS:-./jobs}:/jobs:ro
      # Unnamed, so that each replica has its own.
      - /var/lib/trift
    depends_on: *healthy-brokers

  # Replicas cannot share a port of the host, so this passes each connection to one that is ready.
  gateway:
    <<: *container
    healthcheck: *healthcheck
    command: [gateway, "http://processor:8080"]
    environment:
      TRIFT_INSECURE: "true"
    ports:
      - 127.0.0.1:${HTTP_PORT:-8080}:8080
    depends_on:
      processor: { condition: service_started }

  # It has no port to check. It exits when it cannot write, and is then started again.
  generator:
    <<: *container
    command: [generate, orders, "--rate=${ORDERS_PER_SECOND:-100}"]
    environment:
      TRIFT_BROKERS: *brokers
    depends_on: *healthy-brokers

volumes:
  broker-1:
  broker-2:
  broker-3:
