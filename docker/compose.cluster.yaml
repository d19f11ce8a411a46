# Two replicas behind a proxy, with models in an S3 bucket and training on Dask:
#   GPSERVE_API_KEY=… S3_SECRET=… docker compose -f docker/compose.cluster.yaml up --build
# TRAINER_CPUS (default 2) is the number of CPUs of each Dask worker.
name: gpserve-cluster

x-gpserve: &gpserve
  image: gpserve
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # Dask executes any code that it receives, so only the replicas may reach it.
  networks: [dask]

x-s3-credentials: &s3-credentials
  AWS_ACCESS_KEY_ID: gpserve
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?Choose a secret for the bucket}

services:
  proxy:
    image: caddy:2
    configs:
      - source: caddy
        target: /etc/caddy/Caddyfile
    ports: ["127.0.0.1:8000:8000"]
    networks: [front]
    depends_on: [gpserve]
    restart: unless-stopped

  gpserve:
    <<: *gpserve
    build: ..
    environment:
      <<: *s3-credentials
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_ALLOW_HTTP: "true"
      AWS_REGION: us-east-1
      GPSERVE_API_KEY: ${GPSERVE_API_KEY:?Replicas need an explicit key}
      GPSERVE_PREDICT_KEY: ${GPSERVE_PREDICT_KEY:-}
      GPSERVE_STORE: s3://models/gpserve
      GPSERVE_SCHEDULER: tcp://scheduler:8786
    networks: [front, dask, storage]
    depends_on:
      bucket: {condition: service_completed_successfully}
      scheduler: {condition: service_started}
    stop_grace_period: 35s
    deploy: {replicas: 2}

  scheduler:
    <<: *gpserve
    command: [dask, scheduler, --no-dashboard]
    healthcheck: {disable: true}

  trainer:
    <<: *gpserve
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard]
    # Dask limits BLAS to one thread unless these are set. Keep them equal to `cpus`.
    environment:
      OMP_NUM_THREADS: ${TRAINER_CPUS:-2}
      OPENBLAS_NUM_THREADS: ${TRAINER_CPUS:-2}
    cpus: ${TRAINER_CPUS:-2}
    healthcheck: {disable: true}
    depends_on: [scheduler]
    deploy: {replicas: 2}

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [mini, -dir=/data, -ip=s3, -webdav=false, -admin.ui=false]
    environment: *s3-credentials
    volumes: ["bucket:/data"]
    networks: [storage]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  bucket:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, -c, "echo 's3.bucket.create -name models' | weed shell -master=s3:9333"]
    networks: [storage]
    depends_on:
      s3: {condition: service_healthy}

configs:
  caddy:
    content: |
      :8000 {
        reverse_proxy {
          dynamic a gpserve 8000
          lb_policy least_conn
          lb_try_duration 5s
        }
      }

networks:
  front:
  dask: {internal: true}
  storage: {internal: true}

volumes:
  bucket:
