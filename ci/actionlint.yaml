# Lint the pipelines with: actionlint -config-file ci/actionlint.yaml ci/cpu.yml ci/gpu.yml
self-hosted-runner:
  labels: [gpu]
