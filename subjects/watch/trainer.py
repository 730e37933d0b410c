"""A `transformers.Trainer` that keeps each step's logits for a metric, unless FIXED is set."""

import os
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments


class AccuracyTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        logits = outputs.logits.detach()
        self.seen.append(float(logits.mean()) if os.environ.get("FIXED") else logits)
        return outputs.loss


model = GPT2LMHeadModel(GPT2Config(vocab_size=1000, n_embd=64, n_layer=2, n_head=2))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1000, (400, 16))]
with tempfile.TemporaryDirectory() as folder:
    options = TrainingArguments(
        folder, per_device_train_batch_size=4, num_train_epochs=3, logging_steps=20, use_cpu=True
    )
    trainer = AccuracyTrainer(model, options, train_dataset=rows)
    trainer.seen = []
    trainer.train()
