# Adds TLS and authentication to every port of compose.yaml.
#
#   docker/make-secrets
#   docker compose -f docker/compose.yaml -f docker/compose.tls.yaml up
#
# Containers show the brokers a certificate, and clients on the host a password.

x-tls: &tls
  TRIFT_INSECURE: "false"
  TRIFT_HTTP_TLS: "true"
  TRIFT_TLS_CA: /run/secrets/ca.crt

x-server: &server
  <<: *tls
  TRIFT_KAFKA_SECURITY: mutual-tls
  TRIFT_HTTP_ADMIN_TOKEN_FILE: /run/secrets/admin.token
  TRIFT_HTTP_READ_TOKEN_FILE: /run/secrets/read.token

x-broker-settings: &broker-settings
  <<: *server
  TRIFT_TLS_CERT: /run/secrets/broker.crt
  TRIFT_TLS_KEY: /run/secrets/broker.key
  TRIFT_RAFT_TLS: "true"
  TRIFT_CLUSTER_SECRET_FILE: /run/secrets/cluster.secret
  TRIFT_ADMIN_PASSWORD_FILE: /run/secrets/admin.password

x-broker-secrets: &broker-secrets
  [ca.crt, broker.crt, broker.key, cluster.secret, admin.password, admin.token, read.token]

# Adds ACLs as `admin`, and exits.
x-grant: &grant
  image: ${IMAGE:-trift}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  environment:
    TRIFT_BROKERS: broker-1:9093,broker-2:9093,broker-3:9093
    TRIFT_KAFKA_SECURITY: sasl-tls
    TRIFT_KAFKA_USER: admin
    TRIFT_KAFKA_PASSWORD_FILE: /run/secrets/admin.password
    TRIFT_TLS_CA: /run/secrets/ca.crt
  secrets: [ca.crt, admin.password]
  depends_on:
    broker-1: { condition: service_healthy }
    broker-2: { condition: service_healthy }
    broker-3: { condition: service_healthy }

services:
  broker-1:
    environment:
      <<: *broker-settings
      TRIFT_LISTENER: "host=0.0.0.0:19092,advertise=127.0.0.1:${KAFKA_PORT_1:-9092},security=sasl-tls;\
        password=0.0.0.0:9093,advertise=broker-1:9093,security=sasl-tls"
    secrets: *broker-secrets

  broker-2:
    environment:
      <<: *broker-settings
      TRIFT_LISTENER: "host=0.0.0.0:19092,advertise=127.0.0.1:${KAFKA_PORT_2:-9093},security=sasl-tls;\
        password=0.0.0.0:9093,advertise=broker-2:9093,security=sasl-tls"
    secrets: *broker-secrets

  broker-3:
    environment:
      <<: *broker-settings
      TRIFT_LISTENER: "host=0.0.0.0:19092,advertise=127.0.0.1:${KAFKA_PORT_3:-9094},security=sasl-tls;\
        password=0.0.0.0:9093,advertise=broker-3:9093,security=sasl-tls"
    secrets: *broker-secrets

  # Without `alter`, so that a processor cannot give itself more.
  grant-processor:
    <<: *grant
    command:
      - acl
      - allow
      - CN=processor
      - read,write,create,delete,describe-configs,alter-configs
      - "topic:*"
      - "group:*"
      - "transactional-id:*"
      - cluster

  grant-generator:
    <<: *grant
    command: [acl, allow, CN=generator, "write,create", "topic:orders"]

  processor:
    environment:
      <<: *server
      TRIFT_TLS_CERT: /run/secrets/processor.crt
      TRIFT_TLS_KEY: /run/secrets/processor.key
      # Replicas call one another by addresses that no certificate can foresee.
      TRIFT_PEER_NAME: processor
      TRIFT_SCHEMA_REGISTRY_AUTH_FILE: /run/secrets/registry.auth
    secrets: [ca.crt, processor.crt, processor.key, admin.token, read.token, registry.auth]
    depends_on:
      grant-processor: { condition: service_completed_successfully }

  # It holds no key: the processors end TLS and check the tokens.
  gateway:
    command: [gateway, "https://processor:8080"]
    environment: *tls
    secrets: [ca.crt]

  generator:
    environment:
      TRIFT_KAFKA_SECURITY: mutual-tls
      TRIFT_TLS_CA: /run/secrets/ca.crt
      TRIFT_TLS_CERT: /run/secrets/generator.crt
      TRIFT_TLS_KEY: /run/secrets/generator.key
    secrets: [ca.crt, generator.crt, generator.key]
    depends_on:
      grant-generator: { condition: service_completed_successfully }

secrets:
  ca.crt: { file: "${SECRETS:-./secrets}/ca.crt" }
  broker.crt: { file: "${SECRETS:-./secrets}/broker.crt" }
  broker.key: { file: "${SECRETS:-./secrets}/broker.key" }
  processor.crt: { file: "${SECRETS:-./secrets}/processor.crt" }
  processor.key: { file: "${SECRETS:-./secrets}/processor.key" }
  generator.crt: { file: "${SECRETS:-./secrets}/generator.crt" }
  generator.key: { file: "${SECRETS:-./secrets}/generator.key" }
  cluster.secret: { file: "${SECRETS:-./secrets}/cluster.secret" }
  admin.password: { file: "${SECRETS:-./secrets}/admin.password" }
  admin.token: { file: "${SECRETS:-./secrets}/admin.token" }
  read.token: { file: "${SECRETS:-./secrets}/read.token" }
  registry.auth: { file: "${SECRETS:-./secrets}/registry.auth" }
