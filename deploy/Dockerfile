# From the repository's root: docker build -f deploy/Dockerfile -t tickwheel .
FROM python:3.13-slim AS build
COPY . /src
RUN python -m venv /opt/tickwheel \
    && /opt/tickwheel/bin/pip install --no-cache-dir --constraint /src/requirements.txt "/src[postgres,mysql]"

FROM python:3.13-slim
COPY --from=build /opt/tickwheel /opt/tickwheel
RUN useradd --system --uid 10001 tickwheel && install -d -o tickwheel /data
ENV PATH=/opt/tickwheel/bin:$PATH TICKWHEEL_HOST=0.0.0.0
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=3s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]
ENTRYPOINT ["tickwheel"]
CMD ["server"]
