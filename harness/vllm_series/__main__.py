from vllm_series.cli import main

main()
