FROM python:3.14.8-slim-bookworm AS base
# LightGBM needs OpenMP.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/foldwise/bin:$PATH NUMBA_CACHE_DIR=/opt/kernels

FROM base AS build
WORKDIR /src
COPY requirements/container.txt ./
RUN python3 -m venv /opt/foldwise \
    && pip install --no-cache-dir --no-deps --require-hashes --requirement container.txt
COPY pyproject.toml README.md LICENSE ./
COPY engine engine
COPY foldwise foldwise
COPY migrations migrations
COPY service service
RUN pip install --no-cache-dir --no-deps --no-build-isolation .
# -P keeps the sources in /src off the import path: kernels are cached by the path of the installed files.
RUN python3 -P -c "import engine.jobs; engine.jobs.warm_up()"

FROM base
COPY --from=build /opt/foldwise /opt/foldwise
# Writable, because a CPU unlike the builder's needs its own kernels.
COPY --from=build --chown=10001:10001 /opt/kernels /opt/kernels
RUN install --directory --owner 10001 --group 10001 /data
ENV FOLDWISE_HOST=0.0.0.0 FOLDWISE_PORT=8000 FOLDWISE_DATA_DIR=/data HOME=/data USER=foldwise PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD python3 -c "import http.client, os, sys; \
        server = http.client.HTTPConnection('127.0.0.1', int(os.environ['FOLDWISE_PORT'])); \
        server.request('GET', '/healthz'); sys.exit(server.getresponse().status != 200)"
CMD ["foldwise", "serve"]
