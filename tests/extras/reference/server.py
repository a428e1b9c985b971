"""Answers questions with transformers and peft, a line of JSON for each. It runs in their environment, not in ours."""

import json
import sys
import traceback
from pathlib import Path

import peft
import tokenizers
import torch
import transformers as hf

SPECIAL = ["<s>", "</s>", "<|open|>", "<|close|>"]
REPLY = "{% generation %}{{ m.content | trim }}<|close|>{% endgeneration %}"
TURNS = (
    "{% for m in messages %}<|open|>{{ m.role }}{{ '\\n' }}{% if m.role == 'assistant' %}REPLY"
    "{% else %}{{ m.content }}<|close|>{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|open|>assistant{{ '\\n' }}{% endif %}"
)
THINKING = REPLY.replace("{{ m", "{{ '(think)' if loop.last }}{{ m")  # as Qwen3 writes the last turn otherwise
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "max_position_embeddings": 256}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-2}
ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}
FAMILIES = {
    "llama": (
        {**SIZES, "rope_parameters": ROPE | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}, "mlp_bias": True},
        {"eos_token": "<|close|>", "pad_token": "<|close|>", "bos_token": "<s>"},
        "{{ bos_token }}" + TURNS.replace("REPLY", REPLY),
    ),
    "qwen2": ({**SIZES, "tie_word_embeddings": True}, {"eos_token": "</s>"}, TURNS.replace("REPLY", REPLY)),
    "qwen3": ({**SIZES, "head_dim": 16}, {"eos_token": "<|close|>"}, TURNS.replace("REPLY", THINKING)),
    "gpt2": ({"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 256}, {"eos_token": "</s>"}, None),
}


def build(folder, family, texts):
    """Save a tiny model with random weights. Llama's tokenizer adds a start token, and its weights come in shards."""
    settings, tokens, template = FAMILIES[family]
    own = tokenizers.Tokenizer(tokenizers.models.BPE())
    own.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    own.decoder, alphabet = tokenizers.decoders.ByteLevel(), own.pre_tokenizer.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False)
    own.train_from_iterator(texts, trainer)
    if family == "llama":
        own.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=own, chat_template=template, **tokens)
    tokenizer.save_pretrained(folder)
    ids = {"vocab_size": len(tokenizer) + 3, "bos_token_id": 0, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(family, **settings, **ids))
    for weight in model.parameters():  # so that biases and norms matter too
        weight.data += 0.15 * torch.randn_like(weight)
    is_large = family == "llama"
    model.to(torch.bfloat16 if is_large else torch.float32)
    model.save_pretrained(folder, max_shard_size="30KB" if is_large else "1GB")


def _model(folder):
    kind = peft.AutoPeftModelForCausalLM if Path(folder, "adapter_config.json").exists() else hf.AutoModelForCausalLM
    return kind.from_pretrained(folder, dtype=torch.float32).eval()


def tokens(folder, chats, loader="AutoTokenizer"):
    """Each conversation's tokens, and which of them the template marks as the assistant's."""
    tokenizer = getattr(hf, loader).from_pretrained(folder)
    marks = "generation %}" in tokenizer.chat_template
    found = (tokenizer.apply_chat_template(each, return_assistant_tokens_mask=marks) for each in chats)
    return [(each["input_ids"], each.get("assistant_masks")) for each in found]


def logits(folder, ids):
    return _model(folder)(torch.tensor([ids])).logits[0].tolist()


def _loss(model, examples):
    ids, learned = (
        torch.nn.utils.rnn.pad_sequence([torch.tensor(each[part]) for each in examples], True) for part in (0, 1)
    )
    return model(ids, labels=ids.where(learned == 1, -100)).loss


def loss(folder, examples):
    return _loss(_model(folder), examples).item()


def stepped(folder, examples, rate):
    """The weights after one step of plain gradient descent on one padded batch."""
    model = _model(folder)
    _loss(model, examples).backward()
    return {name: (weight - rate * weight.grad).tolist() for name, weight in model.named_parameters()}


def replies(folder, chats, most):
    model, tokenizer, found = _model(folder), hf.AutoTokenizer.from_pretrained(folder), []
    for each in chats:
        prompt = tokenizer.apply_chat_template(each, add_generation_prompt=True, return_tensors="pt")
        whole = model.generate(**prompt, max_new_tokens=most, do_sample=False)
        found.append(tokenizer.decode(whole[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True))
    return found


def run(code):
    exec(code, {})


if __name__ == "__main__":
    torch.set_num_threads(1)
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = {"value": globals()[name](*arguments)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), file=answers, flush=True)
