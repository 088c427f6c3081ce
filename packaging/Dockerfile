# From the top of the checkout: docker build -f packaging/Dockerfile -t edge-limiter .
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/userspace/cli --root /built

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /built/bin/edge-limiter /usr/local/bin/
# An edge-limiter.yaml that is mounted here is used. It starts as root, and serves as nobody.
WORKDIR /etc/edge-limiter
VOLUME /var/lib/edge-limiter
ENTRYPOINT ["edge-limiter"]
CMD ["run"]
