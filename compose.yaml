# The scaled-out form: two replicas share one PostgreSQL and send their jobs' tasks to a Dask cluster.
# docs/container.md says how to start it.
name: foldwise

x-foldwise: &foldwise
  build: .
  init: true
  restart: unless-stopped

x-replica: &replica
  <<: *foldwise
  environment:
    FOLDWISE_API_KEYS: ${FOLDWISE_API_KEYS:?set FOLDWISE_API_KEYS, since all replicas need the same keys}
    FOLDWISE_DATABASE_URL: postgresql+psycopg://foldwise@database/foldwise
    FOLDWISE_DASK_ADDRESS: tcp://scheduler:8786
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
  networks: [default, storage, compute]
  depends_on:
    database: { condition: service_healthy }
    scheduler: { condition: service_healthy }

services:
  # Two services, because replicas of one can collide on a range of ports when Compose starts them together.
  api:
    <<: *replica
    ports: ["127.0.0.1:8000:8000"]

  second-api:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]

  database:
    image: postgres:15.14-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: foldwise
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [storage]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, foldwise]
      interval: 5s
      retries: 12

  scheduler:
    <<: *foldwise
    command: [dask, scheduler, --port, "8786", --no-dashboard]
    networks: [compute]
    healthcheck:
      test: [CMD, python3, -c, "import socket; socket.create_connection(('127.0.0.1', 8786))"]
      interval: 5s
      retries: 12

  worker:
    <<: *foldwise
    # Dask's own limit for one thread is one core's share of the memory, which a single fit may need more than.
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, "${WORKER_MEMORY:-0.75}", --no-dashboard]
    deploy:
      replicas: 4
    networks: [compute]
    healthcheck: { disable: true }
    depends_on:
      scheduler: { condition: service_healthy }

networks:
  storage: { internal: true }
  # Whoever reaches a Dask scheduler can run code on it, so this network has no way in or out.
  compute: { internal: true }

volumes:
  database:
