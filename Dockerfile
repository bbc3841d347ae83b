# docker build -t plait .
# docker run -p 8000:8000 -e PLAIT_TOKEN=... plait
FROM python:3.12-slim

# An installed name, or a file in models/.
ARG MODEL=en
# Kernels are kept for the processor that builds the image. On another, the server compiles its own before it listens.
# With a name such as x86-64-v3 or generic here, they serve every processor that has those instructions.
ARG CPU=

RUN useradd --create-home --uid 1000 plait
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
COPY models /models
RUN pip install --no-cache-dir '/source[serve,embed]' /models/en && rm -r /source /models/en

USER 1000
WORKDIR /models
ENV NUMBA_CACHE_DIR=/home/plait/kernels PLAIT_MODEL=$MODEL CPU=$CPU
RUN if [ -n "$CPU" ]; then export NUMBA_CPU_NAME="$CPU" NUMBA_CPU_FEATURES=; fi; plait compile "$PLAIT_MODEL"

EXPOSE 8000
HEALTHCHECK --start-period=2m CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["sh", "-c", "if [ -n \"$CPU\" ]; then export NUMBA_CPU_NAME=\"$CPU\" NUMBA_CPU_FEATURES=; fi; exec plait serve \"$PLAIT_MODEL\" --host 0.0.0.0 \"$@\"", "plait"]
