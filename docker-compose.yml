# EPOCHAL_API_KEY=... docker compose up          the API, a CPU worker, Postgres and Redis
# EPOCHAL_API_KEY=... docker compose --profile gpu up          and a CUDA worker
name: epochal

x-epochal: &epochal
  build: {context: ., target: cpu}
  init: true
  restart: unless-stopped
  stop_grace_period: 15s
  env_file: [{path: .env, required: false}]  # any other EPOCHAL_* setting
  environment:
    EPOCHAL_API_KEY: ${EPOCHAL_API_KEY:?set EPOCHAL_API_KEY to a long random secret}
    EPOCHAL_PREDICT_KEY: ${EPOCHAL_PREDICT_KEY:-}
    EPOCHAL_DATABASE_URL: postgresql://epochal@postgres:5432/epochal
    EPOCHAL_REDIS_URL: redis://:${REDIS_PASSWORD:-epochal}@redis:6379/0
    PGPASSWORD: &postgres-password ${POSTGRES_PASSWORD:-epochal}

services:
  api:
    <<: *epochal
    command: [epochal, serve, --host, 0.0.0.0, --port, "8000", --workers, "0"]
    ports: ["${EPOCHAL_PORT:-8000}:8000"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8000/health/ready")
      interval: 10s
      timeout: 5s
      start_period: 60s

  worker:
    <<: *epochal
    command: [epochal, worker, --device, cpu]
    depends_on:
      api: {condition: service_healthy}  # it migrates the database
    healthcheck: &worker-health
      test: [CMD, epochal, worker-health]
      interval: 60s
      timeout: 20s
      start_period: 60s

  gpu-worker:
    <<: *epochal
    profiles: [gpu]
    build: {context: ., target: cuda}
    command: [epochal, worker, --device, cuda]
    depends_on:
      api: {condition: service_healthy}
    healthcheck: *worker-health
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: epochal
      POSTGRES_PASSWORD: *postgres-password
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because a first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, epochal]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: &redis-password ${REDIS_PASSWORD:-epochal}
    # Nothing is saved: the queue is rebuilt from Postgres.
    command: [redis-server, --save, "", --requirepass, *redis-password]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]  # without -e, a refused password counts as healthy
      interval: 5s

volumes:
  postgres:
