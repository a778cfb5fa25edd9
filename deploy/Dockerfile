# The image of a coordinator or a worker. From the repository's root:
#   docker build -t baton:0.1.0 -f deploy/Dockerfile .
ARG RUST=rust:1.95.0-bookworm
ARG DEBIAN=debian:12.11-slim

FROM ${RUST} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin baton

FROM ${DEBIAN}
# The Compose file's health checks run on this BusyBox, in every container.
RUN apt-get update \
    && apt-get install -y --no-install-recommends busybox-static ca-certificates git git-lfs openssh-client \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/baton /usr/bin/baton
ENTRYPOINT ["baton"]
