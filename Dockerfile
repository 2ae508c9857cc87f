# Two targets: `cpu` (the default), and `cuda`, which adds CuPy and the CUDA libraries as wheels.

FROM python:3.14-slim-trixie AS source
RUN python -m venv /opt/epochal
ENV PATH=/opt/epochal/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY pyproject.toml constraints.txt README.md hatch_build.py ./
COPY app app
COPY epochal epochal
COPY gpu_engine gpu_engine
COPY migrations migrations
COPY workers workers

FROM source AS install-cpu
RUN pip install --constraint constraints.txt ".[onnx,postgres]"

FROM source AS install-cuda
RUN pip install --constraint constraints.txt ".[onnx,postgres,cuda]"

FROM python:3.14-slim-trixie AS runtime
RUN useradd --create-home --uid 10001 epochal && install -d -o epochal -g epochal /data
ENV PATH=/opt/epochal/bin:$PATH EPOCHAL_DATA_DIR=/data PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
EXPOSE 8000
CMD ["epochal", "serve", "--host", "0.0.0.0"]

FROM runtime AS cuda
COPY --from=install-cuda /opt/epochal /opt/epochal

FROM runtime AS cpu
COPY --from=install-cpu /opt/epochal /opt/epochal
