"""LoRA with transformers and peft, on batches that are padded to their longest conversation.

python peft_chat.py CONVERSATIONS.jsonl MODEL BATCH_SIZE THREADS RESULT.json
"""

import json
import sys
import time
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

path, name, batch_size, threads, result = *sys.argv[1:3], *map(int, sys.argv[3:5]), sys.argv[5]
torch.set_num_threads(threads)
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
model = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"))
weights = [each for each in model.train().parameters() if each.requires_grad]
optimizer = torch.optim.Adam(weights, 1e-3)

examples = []
for line in Path(path).read_text().splitlines():
    messages = json.loads(line)["messages"]
    tokens = tokenizer.apply_chat_template(messages)["input_ids"][:-1]  # up to the end token, as ours
    prompt = len(tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"])
    examples.append((torch.tensor(tokens), torch.tensor([-100] * prompt + tokens[prompt:])))


def step(batch):
    tokens, labels = zip(*batch, strict=True)
    pad = torch.nn.utils.rnn.pad_sequence
    mask = pad([torch.ones_like(each) for each in tokens], True)
    model(pad(tokens, True), attention_mask=mask, labels=pad(labels, True, -100), use_cache=False).loss.backward()
    torch.nn.utils.clip_grad_norm_(weights, 1.0)
    optimizer.step()
    optimizer.zero_grad()


step(examples[:1])  # to warm up
began = time.perf_counter(), time.process_time()
for start in range(0, len(examples), batch_size):
    step(examples[start : start + batch_size])
spent = {"seconds": time.perf_counter() - began[0], "cpu_seconds": time.process_time() - began[1]}
Path(result).write_text(json.dumps(spent | {"tokens": sum(len(tokens) for tokens, _ in examples)}))
