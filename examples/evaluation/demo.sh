#!/bin/sh
# Scores a scripted agent on three tasks with hidden tests. It needs git, Python, Docker and the tasks' image:
#   docker build -t baton-evaluation - < examples/evaluation/Dockerfile
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$(dirname "$0")/." "$work"
cd "$work"
unset BATON_SERVER
export BATON_HOME="$work/state" BATON_CONFIG="$work/baton.toml"

python3 mirror.py
"${BATON:-baton}" run plan.yaml </dev/null
"${BATON:-baton}" logs last score
"${BATON:-baton}" get last score outputs/predictions.jsonl
