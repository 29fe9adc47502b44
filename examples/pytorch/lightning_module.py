"""Fine-tunes distilgpt2 on a text file with Lightning.

    weft_run --clusters 1,1 -- python lightning_module.py LICENSE
    torchrun --nproc-per-node 2 lightning_module.py LICENSE --backend gloo

docs/frameworks.md explains the steps.
"""

import argparse
import os
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import weft  # noqa: F401  # It registers the backend.

MODEL = "distilbert/distilgpt2"
SEQUENCE_LENGTH = 32


def read_sequences(path: Path) -> list[torch.Tensor]:
    text = " ".join(path.read_text().split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL).encode(text, verbose=False))
    return list(tokens.unfold(0, SEQUENCE_LENGTH, SEQUENCE_LENGTH))


class LanguageModel(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(MODEL).train()

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        loss = self.model(input_ids=batch, labels=batch).loss
        mean = self.trainer.strategy.reduce(loss.detach().clone(), reduce_op="mean")
        self.print(f"step {self.global_step + 1}: loss {mean:.6f}")
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes distilgpt2 on a text file.")
    parser.add_argument("text", type=Path)
    parser.add_argument("--backend", default="weft")
    parser.add_argument("--steps", type=int, default=6)
    options = parser.parse_args()

    lightning.seed_everything(0)
    ranks_per_node = int(os.environ["LOCAL_WORLD_SIZE"])
    trainer = lightning.Trainer(
        strategy=DDPStrategy(process_group_backend=options.backend),
        devices=ranks_per_node,
        num_nodes=int(os.environ["WORLD_SIZE"]) // ranks_per_node,
        max_steps=options.steps,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    batches = DataLoader(read_sequences(options.text), batch_size=2, shuffle=True)
    trainer.fit(LanguageModel(), batches)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
