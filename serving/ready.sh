#!/usr/bin/env bash
# Succeeds once a version of $MODEL_NAME is available. The status route answers 200 before that, and the image has no curl.
exec 3<>"/dev/tcp/127.0.0.1/${REST_PORT:-8501}" || exit 1
printf 'GET /v1/models/%s HTTP/1.0\r\n\r\n' "$MODEL_NAME" >&3
grep -q '"AVAILABLE"' <&3
