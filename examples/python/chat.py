"""Quantises a small chat model, saves it, loads it again and lets it answer. Runs on the GPU if there is one."""

import argparse
import sys
import tempfile
from typing import Any

from transformers import AutoTokenizer

import plumb.transformers

NO_MODEL = 3  # The exit status when the model cannot be had.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What is the capital of France?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s, 270 MB")
    parser.add_argument("--format", default="nvfp4")
    args = parser.parse_args()
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(args.model)
        model = plumb.transformers.from_pretrained(args.model, format=args.format, device_map="auto")
    except OSError as error:
        print(f"cannot load {args.model}: {error}", file=sys.stderr)
        return NO_MODEL
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        model = plumb.transformers.from_pretrained(folder, device_map="auto")
    chat = [{"role": "user", "content": args.question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").to(model.device)
    answer = model.generate(**prompt, max_new_tokens=20)[0, prompt["input_ids"].shape[1] :]
    print(tokenizer.decode(answer, skip_special_tokens=True))
    return 0


if __name__ == "__main__":
    sys.exit(main())
