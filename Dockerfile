# .ci/rehearse.py runs these instructions without Docker, so keep them to the kinds it knows.
FROM python:3.14-slim-trixie AS build
ENV UV_PROJECT_ENVIRONMENT=/opt/gpserve UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never
WORKDIR /opt/source
RUN python -m venv /opt/uv && /opt/uv/bin/pip install --quiet --no-cache-dir uv==0.14.1
# The dependencies come first, so that a change to the code reuses their layer.
COPY pyproject.toml uv.lock README.md ./
RUN /opt/uv/bin/uv sync --quiet --frozen --no-dev --extra s3 --extra dask --no-install-project
COPY service ./service
RUN /opt/uv/bin/uv sync --quiet --frozen --no-dev --extra s3 --extra dask --no-editable

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp gpserve \
    && install -d -m 700 -o 10001 -g 10001 /var/lib/gpserve /var/cache/gpserve
COPY --from=build /opt/gpserve /opt/gpserve
# numba's cache is valid only on the kind of CPU that made it, so it stays writable.
ENV PATH=/opt/gpserve/bin:$PATH NUMBA_CACHE_DIR=/var/cache/gpserve
ENV GPSERVE_HOST=0.0.0.0 GPSERVE_PORT=8000 GPSERVE_STORE=/var/lib/gpserve
USER 10001:10001
WORKDIR /var/lib/gpserve
RUN python -c "from gpserve.model.warm_up import warm_up; warm_up()"
VOLUME /var/lib/gpserve
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', os.environ['GPSERVE_PORT']); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["gpserve", "serve"]
