# From the repository's root:
#
#   docker build -f docker/Dockerfile -t trift .                     compiles Trift
#   docker build -f docker/Dockerfile -t trift --target prebuilt .   takes target/release/trift

# The binary links to glibc, so the runtime's must be no older than the builder's.
ARG BUILDER_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

# The runtime need not have mkdir, so its data folder is copied from here.
FROM ${RUNTIME_IMAGE} AS skeleton
WORKDIR /skeleton/trift

FROM ${RUNTIME_IMAGE} AS runtime
COPY --from=skeleton --chown=10001:10001 /skeleton /var/lib/
USER 10001:10001
WORKDIR /var/lib/trift
VOLUME /var/lib/trift
# A published port cannot reach the container's loopback. A server therefore needs authentication, or --insecure.
ENV TRIFT_DATA_DIR=/var/lib/trift \
    TRIFT_KAFKA_ADDR=0.0.0.0:9092 \
    TRIFT_HTTP_ADDR=0.0.0.0:8080
EXPOSE 9092 8080
# No shell stands in between, so SIGTERM reaches Trift.
ENTRYPOINT ["/usr/local/bin/trift"]
CMD ["--help"]

# This comes before `build`, as Docker without BuildKit runs every stage above its target.
FROM runtime AS prebuilt
ARG BINARY=target/release/trift
COPY ${BINARY} /usr/local/bin/trift

FROM ${BUILDER_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --target-dir /build && strip /build/release/trift

FROM runtime AS compiled
COPY --from=build /build/release/trift /usr/local/bin/trift
