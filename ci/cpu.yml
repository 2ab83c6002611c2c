# GitHub Actions pipeline. To use it, copy it to .github/workflows/.
name: CPU

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - run: make test
      - run: make test ONLY=walk

  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        pin: ["0.6.6.post1", "0.34.0", "0.35.0", "0.36.0"]
    env:
      PIN: ${{ matrix.pin }}
    steps:
      - uses: actions/checkout@v7
      - run: make check THOROUGH=1
      - run: make prove HUNKS=1
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: report-cpu-${{ matrix.pin }}
          # A model folder among the logs links to the weights.
          path: |
            work/${{ matrix.pin }}/report/
            work/${{ matrix.pin }}/prove/
            !**/model/*.safetensors
            !**/model/*.bin
