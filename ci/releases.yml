# GitHub Actions pipeline. To use it, copy it to .github/workflows/.
# Each day it looks for a new vLLM release. It opens a pull request that carries the series there,
# or an issue with the conflicts.
name: New releases

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: write
  issues: write
  pull-requests: write

concurrency: releases

jobs:
  move:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - run: ci/move-to-release
        env:
          GH_TOKEN: ${{ github.token }}
          GIT_AUTHOR_NAME: vllm-series
          GIT_AUTHOR_EMAIL: vllm-series@example.invalid
          GIT_COMMITTER_NAME: vllm-series
          GIT_COMMITTER_EMAIL: vllm-series@example.invalid
