FROM python:3.11-slim

# Triton needs a C compiler on a GPU. The others shape and draw scripts that the bundled font lacks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev libfribidi0 fonts-noto-core fonts-droid-fallback \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home --home-dir /data skimrank

ARG EXTRAS="--extra serve"
ARG UV_COMPILE_BYTECODE=1
ARG UV_NO_CACHE=1
WORKDIR /app
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY bindings bindings
COPY engine engine
COPY kernels kernels
COPY bench bench
RUN pip install --no-cache-dir uv && uv sync --locked --no-dev --no-editable $EXTRAS

# The home folder holds the store, the downloaded model and the compiled kernels.
ENV PATH=/app/.venv/bin:$PATH HOME=/data SKIMRANK_STORE=/data/store SKIMRANK_HOST=0.0.0.0 SKIMRANK_PORT=8000
USER 1000
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=10m CMD python -c "import urllib.request as web; web.urlopen('http://127.0.0.1:$SKIMRANK_PORT/health')"
ENTRYPOINT ["skimrank"]
CMD ["serve"]
