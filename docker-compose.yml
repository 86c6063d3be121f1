# A cluster on one machine, for trying redeal out. No port is published. This starts it and runs the restate job:
#
#     docker compose up --build --scale worker=3
x-redeal: &redeal
  image: ${REDEAL_IMAGE:-redeal}
  environment:
    REDEAL_TOKEN: ${REDEAL_TOKEN:-example-token}
    REDEAL_COORDINATOR: http://coordinator-a:7450,http://coordinator-b:7450
    REDEAL_ETCD: http://etcd:2379
    REDEAL_WAREHOUSE: s3://lake/warehouse
    REDEAL_SHUFFLE_STORE: s3://lake/shuffle
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: &user example-user
    AWS_SECRET_ACCESS_KEY: &password example-password

x-bases: &bases
  RUST_IMAGE: ${RUST_IMAGE:-rust:1.95-bookworm}
  BASE_IMAGE: ${BASE_IMAGE:-debian:bookworm-slim}

services:
  etcd:
    image: ${ETCD_IMAGE:-redeal-etcd}
    build: { context: ., target: etcd, args: *bases }
    command: >-
      --data-dir /data --auto-compaction-retention 10m
      --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://etcd:2379
    volumes: [etcd:/data]

  minio:
    image: ${MINIO_IMAGE:-minio/minio:RELEASE.2025-01-20T14-49-07Z}
    entrypoint: [sh, -c, mkdir -p /data/lake && exec minio server --quiet /data]
    environment:
      MINIO_ROOT_USER: *user
      MINIO_ROOT_PASSWORD: *password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
      MINIO_CALLHOME_ENABLE: "off"
    volumes: [minio:/data]

  coordinator-a:
    <<: *redeal
    build: { context: ., target: redeal, args: *bases }
    command: coordinator --listen 0.0.0.0:7450 --advertise http://coordinator-a:7450
    depends_on: [etcd, minio]

  coordinator-b:
    <<: *redeal
    command: coordinator --listen 0.0.0.0:7450 --advertise http://coordinator-b:7450
    depends_on: [coordinator-a]

  worker:
    <<: *redeal
    # Replicas share a name, so each listens on its own address.
    entrypoint: [sh, -c, 'exec redeal worker --listen "$$(hostname):7451" --slots 1 --memory 1GB']
    stop_grace_period: 30s
    depends_on: [coordinator-a, coordinator-b]

  restate:
    <<: *redeal
    command: sql -f /examples/restate.sql --hivevar rows=${ROWS:-5000000} --seed 7 --job-key example
    volumes: [./examples:/examples:ro]
    depends_on: [worker]

volumes:
  etcd:
  minio:
