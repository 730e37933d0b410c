"""A training step of distilgpt2 with one of four leaks. As a script, it times a check."""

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
        model.transformer.h[0].register_forward_hook(
            lambda _, __, out: kept.append(out[0].detach())
        )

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


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def bare(step):
    for _ in range(16):
        step()


def checked(step):
    print(str(leakgate.check(step, passes=16)).splitlines()[0])


if __name__ == "__main__":
    for fault in sys.argv[1:] or FAULTS:
        step = make(fault)
        step()
        before, during, after = (seconds(work, step) for work in (bare, checked, bare))
        ratio = 2 * during / (before + after)
        print(
            f"{fault}: {during:.1f} s between {before:.1f} s and {after:.1f} s, ratio {ratio:.2f}"
        )
