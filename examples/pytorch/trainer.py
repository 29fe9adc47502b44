"""Fine-tunes distilgpt2 on a text file with Hugging Face's Trainer.

    weft_run --clusters 1,1 -- python trainer.py LICENSE
    torchrun --nproc-per-node 2 trainer.py LICENSE --backend gloo

docs/frameworks.md explains the steps.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import weft  # noqa: F401  # It registers the backend.

MODEL = "distilbert/distilgpt2"
SEQUENCE_LENGTH = 32


def read_sequences(path: Path) -> list[dict[str, torch.Tensor]]:
    text = " ".join(path.read_text().split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL).encode(text, verbose=False))
    sequences = tokens.unfold(0, SEQUENCE_LENGTH, SEQUENCE_LENGTH)
    return [{"input_ids": each, "labels": each} for each in sequences]


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes distilgpt2 on a text file.")
    parser.add_argument("text", type=Path)
    parser.add_argument("--backend", default="weft")
    parser.add_argument("--steps", type=int, default=6)
    options = parser.parse_args()

    # This comes before TrainingArguments, which would otherwise start Gloo or NCCL.
    dist.init_process_group(options.backend)
    arguments = TrainingArguments(
        use_cpu=not torch.cuda.is_available(),  # Without it, ranks on CPUs each train alone.
        max_steps=options.steps,
        per_device_train_batch_size=2,
        learning_rate=1e-4,
        ddp_find_unused_parameters=False,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
    )
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    trainer = Trainer(model, arguments, train_dataset=read_sequences(options.text))
    trainer.train()

    if trainer.is_world_process_zero():
        for entry in trainer.state.log_history:
            if "loss" in entry:
                print(f"step {entry['step']}: loss {entry['loss']:.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
