# signrt's server. docs/deployment.md says how to build and run it. The last stage, `cpu`, is the default.

FROM python:3.14-slim AS wheel
COPY . /src
RUN python -m pip install --no-cache-dir build && python -m build --outdir /wheels /src

FROM python:3.14-slim AS base
COPY --from=wheel /wheels /wheels
# Any user may write the cache, since some platforms choose the user themselves.
RUN python -m venv /opt/signrt && install -d -m 1777 /var/cache/signrt
ENV PATH=/opt/signrt/bin:$PATH
ENV SIGNRT_CACHE=/var/cache/signrt
EXPOSE 8470
HEALTHCHECK --start-period=5m --timeout=5s CMD ["python", "-c", "import http.client, sys; server = http.client.HTTPConnection('127.0.0.1', 8470); server.request('GET', '/ready'); sys.exit(server.getresponse().status != 200)"]
# No shell stands between Docker and signrt, so SIGTERM reaches the server and it drains.
ENTRYPOINT ["signrt"]
CMD ["serve", "-m", "/srv/signrt/model", "--host", "0.0.0.0", "--port", "8470", "--log-format", "json"]

# CUDA's libraries come from pip, and the driver from the host, so this needs no CUDA base image.
FROM base AS gpu
ARG EXTRAS=cu13,live
RUN pip install --no-cache-dir "$(echo /wheels/*.whl)[$EXTRAS]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001

FROM base AS cpu
ARG EXTRAS=cpu,live
RUN pip install --no-cache-dir "$(echo /wheels/*.whl)[$EXTRAS]"
USER 10001:10001
