# The base images are arguments, so that a mirror's or those of scripts/stand-in-images can be used. Each needs apt-get
# only for what it lacks.
ARG RUST_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
RUN command -v protoc || (apt-get update && apt-get install --yes --no-install-recommends protobuf-compiler libprotobuf-dev)
WORKDIR /src
COPY . .
RUN cargo install --locked --path cli --root /out

FROM ${BASE_IMAGE} AS etcd
RUN command -v etcd || (apt-get update && apt-get install --yes --no-install-recommends etcd-server)
ENTRYPOINT ["etcd"]

FROM ${BASE_IMAGE} AS redeal
RUN test -e /etc/ssl/certs/ca-certificates.crt || (apt-get update && apt-get install --yes ca-certificates)
COPY --from=build /out/bin/redeal /usr/local/bin/redeal
USER nobody
ENTRYPOINT ["redeal"]
