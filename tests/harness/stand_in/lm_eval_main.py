"""A stand-in for `python -m lm_eval`: the same options and sample log, for the `recall` task."""

import hashlib
import json
import sys
import urllib.request
from pathlib import Path


def option(name):
    return sys.argv[sys.argv.index(name) + 1]


def main():
    task, folder = option("--tasks"), Path(option("--output_path"), "model")
    url = dict(pair.split("=") for pair in option("--model_args").split(","))["base_url"]
    folder.mkdir(exist_ok=True)
    lines = Path(option("--include_path"), "test.jsonl").read_text().splitlines()
    with (folder / f"samples_{task}_0.jsonl").open("w") as log:
        for number, row in enumerate(map(json.loads, lines)):
            body = json.dumps({"prompt": row["story"], "max_tokens": 1, "temperature": 0})
            with urllib.request.urlopen(url, body.encode()) as response:
                answer = json.load(response)["choices"][0]["text"].strip()
            sample = {
                "doc_id": number,
                "prompt_hash": hashlib.sha256(row["story"].encode()).hexdigest(),
                "target_hash": row["answer"],
                "arguments": {"gen_args_0": {"arg_0": row["story"]}},
                "filter": "first-word",
                "filtered_resps": [answer],
                "exact_match": float(answer == row["answer"]),
            }
            print(json.dumps(sample), file=log)


if __name__ == "__main__":
    main()
