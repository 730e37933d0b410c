"""A training step of distilgpt2, with one of four leaks. As a script, it times a check beside bare steps."""

import ctypes
import sys
import time

import torch
import transformers

import leakgate

FAULTS = ["none", "loss", "item", "hook", "malloc"]
MALLOC = ctypes.CDLL(None).malloc


def make(fault):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    optimizer, kept = torch.optim.AdamW(model.parameters()), []
    if fault == "hook":
        model.transformer.h[0].register_forward_hook(lambda _, __, out: kept.append(out[0].detach()))

    def step():
        tokens = torch.randint(50_000, (2, 32))
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        if fault == "loss":
            kept.append(loss)
        elif fault == "item":
            kept.append(loss.item())
        elif fault == "malloc":
            MALLOC(24)

    return step


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    for fault in sys.argv[1:] or FAULTS:
        bare, checked = make(fault), make(fault)
        alone = seconds(lambda step=bare: [step() for _ in range(16)])
        in_check = seconds(lambda step=checked: print(leakgate.check(step, passes=16)))
        print(f"{fault}: {in_check:.1f} s beside {alone:.1f} s, a ratio of {in_check / alone:.2f}")
