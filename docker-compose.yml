# The orders sample as a cluster, with a worker for each service. Make two secrets, then start it:
#
#   printf 'ORCHESTRATOR_TOKEN=%s\nCLUSTER_PASSWORD=%s\n' $(openssl rand -hex 24) $(openssl rand -hex 24) > .env
#   docker compose up --build --wait
#
# config/compose.env.example has the other choices, such as RabbitMQ.
name: orchestrator

x-settings: &settings
  ORCHESTRATOR_DATABASE_URL: postgresql://orchestrator:${CLUSTER_PASSWORD:?see the top of docker-compose.yml}@postgres:5432/orchestrator
  ORCHESTRATOR_BROKER_URL: ${BROKER_URL:-redis://redis:6379/0}
  ORCHESTRATOR_BUS_URL: redis://redis:6379/0
  ORCHESTRATOR_LOG_FORMAT: ${LOG_FORMAT:-plain}
  ORCHESTRATOR_SAMPLES_TIME_SCALE: ${TIME_SCALE:-1}

x-checks: &checks
  interval: 15s
  timeout: 10s
  retries: 3
  start_period: 60s

x-process: &process
  build:
    context: .
    dockerfile: config/Dockerfile
  environment: *settings
  init: true
  restart: unless-stopped
  stop_grace_period: 35s # longer than ORCHESTRATOR_GRACE_SECONDS, so that a worker can hand its tasks back
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy
    rabbitmq:
      condition: service_healthy
      required: false

x-worker: &worker
  <<: *process
  healthcheck:
    <<: *checks
    test: [CMD, orchestrator, health, --here, worker]

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: orchestrator
      POSTGRES_PASSWORD: ${CLUSTER_PASSWORD:?see the top of docker-compose.yml}
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped
    healthcheck:
      <<: *checks
      # Over TCP, because the image's first start runs a temporary server on the Unix socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, orchestrator]
      interval: 3s

  redis:
    image: redis:7
    command: [redis-server, --save, ""] # nothing in it needs to last
    restart: unless-stopped
    healthcheck:
      <<: *checks
      test: [CMD, redis-cli, ping]
      interval: 3s

  rabbitmq:
    image: rabbitmq:4
    profiles: [rabbitmq]
    environment:
      RABBITMQ_DEFAULT_USER: orchestrator
      RABBITMQ_DEFAULT_PASS: ${CLUSTER_PASSWORD:?see the top of docker-compose.yml}
    restart: unless-stopped
    healthcheck:
      <<: *checks
      # As root, an early check would write an Erlang cookie that the server cannot read.
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, --quiet, check_port_connectivity]

  web:
    <<: *process
    command: [orchestrator, web, orchestrator_samples.orders.endpoints, --host, 0.0.0.0, --port, "8080"]
    environment:
      <<: *settings
      ORCHESTRATOR_TOKEN: ${ORCHESTRATOR_TOKEN:?see the top of docker-compose.yml}
      ORCHESTRATOR_FLOWER_URL: http://127.0.0.1:${FLOWER_PORT:-5555}
    ports:
      - 127.0.0.1:${WEB_PORT:-8080}:8080
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8080/health')"]

  order-service:
    <<: *worker
    command: [orchestrator, worker, orchestrator_samples.orders.order, --queues, order-tq]

  email-service:
    <<: *worker
    command: [orchestrator, worker, orchestrator_samples.orders.email, --queues, email-tq]

  payment-service:
    <<: *worker
    command: [orchestrator, worker, orchestrator_samples.orders.payment, --queues, payment-tq]

  consignment-service:
    <<: *worker
    command: [orchestrator, worker, orchestrator_samples.orders.consignment, --queues, consignment-tq]

  beat:
    <<: *process
    command: [orchestrator, beat]
    healthcheck:
      <<: *checks
      test: [CMD, orchestrator, health, --here, beat]

  flower:
    <<: *process
    # `orchestrator flower` stays on the container's loopback, which a published port cannot reach.
    command: [celery, -A, orchestrator.celery, flower, --address=0.0.0.0, --port=5555]
    environment:
      <<: *settings
      FLOWER_BASIC_AUTH: admin:${ORCHESTRATOR_TOKEN:?see the top of docker-compose.yml}
    ports:
      - 127.0.0.1:${FLOWER_PORT:-5555}:5555
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:5555/healthcheck')"]

volumes:
  postgres:
