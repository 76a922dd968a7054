# From the top of the repository: docker build --file deploy/Dockerfile --tag freshet .
ARG BUILD_IMAGE=rust:1.100-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN scripts/setup && cargo build --release --locked --bin freshet

FROM ${RUNTIME_IMAGE}
# The Kafka client links these.
RUN apt-get update && apt-get install --yes --no-install-recommends libssl3 zlib1g && rm -rf /var/lib/apt/lists/*
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home freshet \
 && install --directory --owner freshet --group freshet /data /secrets /var/lib/freshet
COPY deploy/healthy.sh /usr/local/bin/healthy
COPY --from=build /source/target/release/freshet /usr/local/bin/
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["freshet"]
