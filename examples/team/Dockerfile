# From the root of the repository: docker build -f examples/team/Dockerfile -t tfruns .
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /source/
COPY tfruns_py /source/tfruns_py
COPY migrations /source/migrations
RUN pip install --no-cache-dir "/source[s3,postgres,parquet,xlsx]" && useradd --create-home board

USER board
WORKDIR /home/board
EXPOSE 6006
ENTRYPOINT ["tfruns", "serve", "--host", "0.0.0.0"]
