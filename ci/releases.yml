# GitHub Actions pipeline. To use it, copy it to .github/workflows/.
# Each day it tries the series on the newest vLLM release. It opens one issue for each new release.
name: New releases

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read
  issues: write

concurrency: releases

jobs:
  report:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - run: ci/report-release
        env:
          GH_TOKEN: ${{ github.token }}
          PIN: "0.35.0"
