# Untested: this image has not been built. See docs/service.md.
# Run it with --hostname set to the name by which people reach it, since links in alerts use that name.
FROM python:3.11-slim
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY src /src/src
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[all]' \
    && rm -r /src \
    && useradd --uid 10001 whobroke \
    && install -d -o whobroke /data
USER whobroke
WORKDIR /data
VOLUME /data
EXPOSE 4317 4318
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:4318/healthz')"]
ENTRYPOINT ["whobroke"]
CMD ["serve", "--host", "0.0.0.0", "--grpc"]
