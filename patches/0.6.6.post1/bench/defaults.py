"""Benchmark script, given a model's folder: how long asking for the server's defaults takes."""

import json
import sys
import timeit

from vllm import EngineArgs

config = EngineArgs(model=sys.argv[1], generation_config="auto").create_model_config()
assert config.get_diff_sampling_param()
calls, seconds = timeit.Timer(config.get_diff_sampling_param).autorange()
print(json.dumps({"asking for the defaults": seconds / calls}))
