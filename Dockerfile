# The data engine for Fargate: an environment with this image can be the engine of imports, SQL scripts and flows.
#   docker build --platform linux/amd64 -t slotwise-data .
# It has no command or health check: Slotwise gives each task its command, and the task ends with its work.
FROM python:3.15-slim

WORKDIR /opt/slotwise
COPY requirements.txt requirements-data.txt ./
RUN pip install --no-cache-dir --only-binary :all: -c requirements.txt -r requirements-data.txt pydantic tzdata

COPY chalicelib chalicelib
# COPY keeps the modes of the checkout, and under a strict umask only root could read it.
RUN python -m compileall -q chalicelib && chmod -R a+rX chalicelib
ENV PYTHONPATH=/opt/slotwise

RUN useradd --create-home slotwise
USER slotwise
WORKDIR /home/slotwise
