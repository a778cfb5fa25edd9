"""Prints the score of an evaluation, and writes its predictions in SWE-bench's format."""

import json
import os
from pathlib import Path

inputs = Path(os.environ["BATON_INPUTS"])
with (inputs / "results").open(encoding="utf-8") as lines:
    results = [json.loads(line) for line in lines]

with Path(os.environ["BATON_OUTPUTS"], "predictions.jsonl").open("w") as predictions:
    for result in results:
        # A task that never reached its agent has no patch.
        patch = inputs / "patches" / result["key"]
        prediction = {
            "instance_id": result["key"],
            "model_name_or_path": os.environ["BATON_PARAM_MODEL"],
            "model_patch": patch.read_bytes().decode() if patch.exists() else "",
        }
        print(json.dumps(prediction), file=predictions)
        error = result["error"]
        print(f"{result['key']}: {error['message'] if error else 'resolved'}")

resolved = sum(result["status"] == "done" for result in results)
print(f"Resolved {resolved} of {len(results)}")
