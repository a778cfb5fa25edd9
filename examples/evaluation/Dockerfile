FROM python:3.12-bookworm
RUN python3 -m pip install --no-cache-dir pytest==8.4.2
