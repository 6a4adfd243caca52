# The coordinator and its Mosquitto. Build from the repository's root.
FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends mosquitto && rm -rf /var/lib/apt/lists/* \
 && useradd --system --create-home --home-dir /var/lib/wayside wayside
RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir --constraint /source/constraints.txt '/source[coordinator]'
USER wayside
WORKDIR /var/lib/wayside
ENV WAYSIDE_FLEET=/var/lib/wayside/fleet NUMBA_CACHE_DIR=/var/lib/wayside/cache
ENTRYPOINT ["wayside"]
CMD ["coordinator", "run"]
