"""The same with runner. The times are those of one epoch's steps, after the step has been traced and compiled.

python runner_chat.py CONVERSATIONS.jsonl MODEL BATCH_SIZE THREADS RESULT.json [KEY=VALUE ...]
"""

import json
import sys
import time
from pathlib import Path

import runner

path, name, batch_size, threads, result, *overrides = sys.argv[1:]


class Stopwatch(runner.Hook):
    def before_epoch(self, context):
        self.began = time.perf_counter(), time.process_time()

    def after_step(self, context, values):
        spent = {"seconds": time.perf_counter() - self.began[0], "cpu_seconds": time.process_time() - self.began[1]}
        Path(result).write_text(json.dumps(spent))


config = {
    "data": {"name": "chat", "path": path, "validation_fraction": 0, "test_fraction": 0},
    "model": {"name": "language_model", "preset": f"hf://{name}", "lora": {"rank": 8, "alpha": 16}},
    "optimizer": {"name": "adam", "learning_rate": 1e-3, "global_clipnorm": 1.0},
    "training": {"epochs": 1, "batch_size": int(batch_size), "threads": int(threads)},
}
runner.train(config, Path(result).with_suffix(""), overrides, hooks=[Stopwatch()], quiet=True)
