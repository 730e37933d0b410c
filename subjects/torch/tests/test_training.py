"""Ordinary PyTorch under `leakgate.check`. `LEAKGATE_RUNS` gives a short run more seeds."""

import linecache
import os
import random

import distilgpt2_step
import pytest
import torch
import torch.utils.checkpoint
from torch import nn

import leakgate


def mlp():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))


def training(model, forward):
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        forward().square().mean().backward()
        optimizer.step()

    return step


def adam():
    model = mlp()
    return training(model, lambda: model(torch.randn(8, 16)))


def convolution():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
    return training(model, lambda: model(torch.randn(2, 3, 12, 12)))


def checkpointed():
    model = mlp()
    checkpoint = torch.utils.checkpoint.checkpoint
    return training(model, lambda: checkpoint(model, torch.randn(8, 16), use_reentrant=False))


def loader():
    """A pass is one batch, so the check spans epochs, each of which has new workers."""
    data = torch.utils.data.TensorDataset(torch.randn(4000, 16), torch.randn(4000))
    batches = torch.utils.data.DataLoader(data, batch_size=8, num_workers=2, shuffle=True)

    def forever():
        while True:
            yield from batches

    return forever().__next__


def truncated_backpropagation():
    cell, hidden, steps = nn.GRUCell(16, 16), torch.zeros(4, 16), 0

    def step():
        nonlocal hidden, steps
        hidden, steps = cell(torch.randn(4, 16), hidden), steps + 1
        if steps % 35 == 0:
            hidden.sum().backward()
            hidden = hidden.detach()

    return step


def varied_shapes():
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU())
    return training(
        model, lambda: model(torch.randn(random.randint(1, 4), random.randint(4, 99), 64))
    )


def compiled():
    model = mlp()
    forward = torch.compile(model, backend="aot_eager")
    return training(model, lambda: forward(torch.randn(8, 16)))


def four_intra_op_threads():
    torch.set_num_threads(4)
    model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.LayerNorm(256))
    return training(model, lambda: model(torch.randn(256, 256)))


def distilgpt2():
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()

    @torch.no_grad()
    def forward():
        model(torch.randint(50_000, (1, 8)))

    return forward


@pytest.fixture(params=range(int(os.environ.get("LEAKGATE_RUNS", 1))))
def seed(request):
    random.seed(request.param)
    torch.manual_seed(request.param)


@pytest.fixture(
    params=[
        adam,
        convolution,
        checkpointed,
        loader,
        truncated_backpropagation,
        varied_shapes,
        compiled,
        four_intra_op_threads,
    ]
)
def make(request):
    threads = torch.get_num_threads()
    yield request.param
    torch.set_num_threads(threads)


def test_steady_with_defaults(steady, make):
    steady(make())


def test_steady_over_256_passes(steady, make, seed):
    steady(make(), passes=256)


def test_distilgpt2_under_the_whole_rule(steady):
    steady(distilgpt2(), passes=64)


def test_distilgpt2_until_time_runs_out(steady):
    steady(distilgpt2())


@pytest.mark.parametrize("fault", distilgpt2_step.FAULTS)
def test_16_training_steps_of_distilgpt2(fault):
    # On a busy machine, 16 steps may take longer than the default limit.
    report = leakgate.check(distilgpt2_step.make(fault), passes=16, max_time=600)
    if fault == "none":
        assert report.is_clean, report
    else:
        assert report.findings, report
        finding = report.findings[0]
        assert (finding.kind, finding.holder) == (
            "growth",
            None if fault == "malloc" else "kept",
        ), report


def caught(make, **options):
    """The finding on `make(leaks=True)` and its line, once its twin has passed."""
    leakgate.assert_steady(make(leaks=False), **options)
    finding = leakgate.check(make(leaks=True), **options).findings[0]
    return finding, linecache.getline(finding.file, finding.line).strip()


def test_a_loss_appended_with_no_detach():
    def make(leaks):
        model, losses = mlp(), []

        def step():
            loss = model(torch.randn(8, 16)).square().mean()
            loss.backward()
            losses.append(loss if leaks else loss.item())
            del losses[: 0 if leaks else -10]

        return step

    finding, line = caught(make)
    assert (finding.kind, finding.holder) == ("growth", "losses")
    assert line.startswith("loss = model(") and ".grad_fn: MeanBackward0" in finding.chain


def test_a_hook_never_removed():
    def make(leaks):
        layer = nn.Linear(4, 4)

        def step():
            hook = layer.register_forward_hook(lambda *_: None)
            layer(torch.randn(4))
            if not leaks:
                hook.remove()

        return step

    # Each pass calls all the hooks so far, so time runs out.
    finding, line = caught(make, max_time=10)
    assert (finding.kind, finding.holder) == ("growth", "layer")
    assert line.startswith("hook = ") and finding.chain[1].startswith("._forward_hooks")


def test_a_hidden_state_never_detached():
    def make(leaks):
        cell, hidden = nn.RNNCell(8, 8), torch.zeros(1, 8)

        def step():
            nonlocal hidden
            hidden = cell(torch.randn(1, 8), hidden if leaks else hidden.detach())

        return step

    finding, line = caught(make)
    assert (finding.kind, finding.holder) == ("growth", "hidden")
    assert line.startswith("hidden = cell(") and ".grad_fn: TanhBackward0" in finding.chain


def test_one_tensor_that_gets_larger():
    def make(leaks):
        state = {"seen": torch.ones(1)}

        def step():
            state["seen"] = torch.cat([state["seen"], torch.ones(4 if leaks else 0)])

        return step

    finding, line = caught(make)
    assert (finding.kind, finding.holder) == ("growth", "state")
    assert line.startswith('state["seen"] = torch.cat')


def test_a_gradient_with_a_graph_on_a_fresh_leaf():
    def make(leaks):
        def step():
            leaf = torch.randn(64, requires_grad=True)
            leaf.tanh().sum().backward(create_graph=leaks)

        return step

    finding, _ = caught(make)
    assert finding.kind == "growth" and any(hop.startswith(".grad:") for hop in finding.chain)


def test_a_tensor_that_only_the_collector_frees():
    def make(leaks):
        def step():
            state = {"activations": torch.ones(256)}
            state["parent"] = state if leaks else None

        return step

    finding, line = caught(make)
    assert (finding.kind, finding.bytes_per_pass) == ("late-release", 1024)
    assert line.startswith("state = ") and finding.chain[0].startswith("['parent']")


@pytest.mark.parametrize("pair", ["torch torch", "torch numpy", "numpy torch"])
def test_dlpack(pair):
    report = leakgate.check_dlpack(*map(__import__, pair.split()))
    assert report.is_clean, report
