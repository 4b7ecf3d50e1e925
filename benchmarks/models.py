"""Times a GPT-2 training step and a diffusion ResNet block before and after `ckgen.torch.patch`.

    python benchmarks/models.py           # on a GPU; prints a Markdown table
    python benchmarks/models.py --tiny    # on the CPU; only shows that the script works

Weights are random. Times are the wall clock's, so the eager ones include the host's work.
"""

import argparse
import copy
import statistics
import sys
import time
from functools import partial

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

import ckgen

ROUNDS, CALLS = 5, 8
TOLERANCE = 0.05  # relative, in the 2-norm: far more than 16-bit rounding, far less than a wrong result


class ResnetBlock(nn.Module):
    """The block of Stable Diffusion's U-Net."""

    def __init__(self, channels):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, channels, 3, padding=1))
            for _ in range(2)
        )
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(4 * channels, channels))

    def forward(self, x, embedding):
        return x + self.second(self.first(x) + self.time(embedding)[:, :, None, None])


def gpt2_step(tokens, model):
    """Forward, backward and AdamW. A rate of 0 does the same work and keeps the steps comparable."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True, capturable=tokens.is_cuda)
    body = model.transformer

    def step():
        optimizer.zero_grad()
        with torch.autocast(tokens.device.type, torch.bfloat16, cache_enabled=False):
            # Block by block: the model's own forward inspects its mask on the host, which no graph can hold.
            hidden = body.wte(tokens[:, :-1]) + body.wpe.weight[: tokens.shape[1] - 1]
            for block in body.h:
                hidden = block(hidden)
            logits = model.lm_head(body.ln_f(hidden))
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        return loss.detach(), body.wpe.weight.grad, body.h[0].ln_1.weight.grad

    return step


def block_forward(x, embedding, block):
    return torch.no_grad()(lambda: (block(x, embedding),))


def block_both_ways(x, embedding, block):
    def step():
        leaf = x.detach().requires_grad_()
        y = block(leaf, embedding)
        return y.detach(), *torch.autograd.grad(y, [leaf, *block.parameters()], x)

    return step


def workloads(tiny):
    """Gives a title, a model, and a function that makes a step from the model or its patched copy."""
    sizes = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 64} if tiny else {}
    config = GPT2Config(**sizes, attn_pdrop=0.0, resid_pdrop=0.0, bos_token_id=0, eos_token_id=0)
    with torch.device("cpu" if tiny else "cuda"):
        torch.manual_seed(0)
        gpt2 = GPT2LMHeadModel(config).train()
        texts = [(2, 8)] if tiny else [(8, 1024), (1, 128)]
        batches = [torch.randint(config.vocab_size, (batch, length + 1)) for batch, length in texts]
        shape, dtype = ((2, 64, 4, 4), torch.float32) if tiny else ((8, 320, 64, 64), torch.float16)
        block = ResnetBlock(shape[1]).to(dtype, memory_format=torch.channels_last)
        x = torch.randn(shape).to(dtype, memory_format=torch.channels_last)
        embedding = torch.randn(shape[0], 4 * shape[1], dtype=dtype)
    for (batch, length), tokens in zip(texts, batches, strict=True):
        yield f"GPT-2 training step, bf16 autocast, {batch} x {length}", gpt2, partial(gpt2_step, tokens)
    title = f"ResNet block, channels-last f{8 * dtype.itemsize}, {' x '.join(map(str, shape))}"
    yield f"{title}, forward", block, partial(block_forward, x, embedding)
    yield f"{title}, forward and backward", block, partial(block_both_ways, x, embedding)


def captured(step):
    """`step` as the replay of a graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        results = step()

    def replay():
        graph.replay()
        return results

    return replay


def milliseconds(steps, tiny):
    """Each step's median time. They take turns, so that a change in the clock's speed affects both."""
    rounds, calls, wait = (1, 1, torch.cpu.synchronize) if tiny else (ROUNDS, CALLS, torch.cuda.synchronize)
    times = [[] for _ in steps]
    for _ in range(rounds):
        for step, found in zip(steps, times, strict=True):
            wait()
            start = time.perf_counter()
            for _ in range(calls):
                step()
            wait()
            found.append((time.perf_counter() - start) / calls * 1e3)
    return [statistics.median(found) for found in times]


def difference(steps):
    pairs = zip(*(step() for step in steps), strict=True)
    errors = [(b.float() - a.float()).norm() / a.float().norm() for a, b in pairs]
    return torch.stack(errors).max().item()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="run small models on the CPU")
    tiny = parser.parse_args(arguments).tiny
    if not tiny and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU; --tiny runs on the CPU")
    print(f"{'CPU' if tiny else torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| workload | mode | PyTorch, ms | patched, ms | speed-up | ckgen launches | relative difference |")
    print("|---|---|---:|---:|---:|---:|---:|")
    agree = True
    for title, model, make_step in workloads(tiny):
        models = copy.deepcopy(model), copy.deepcopy(model)
        ckgen.torch.patch(models[1])
        eager = [make_step(each) for each in models]
        start = ckgen.launch_count()
        eager[1]()
        launches = ckgen.launch_count() - start
        for mode in ("eager",) if tiny else ("eager", "graph"):
            steps = eager if mode == "eager" else [captured(step) for step in eager]
            error = difference(steps)
            before, after = milliseconds(steps, tiny)
            times = f"{before:.3f} | {after:.3f} | {before / after:.2f}"
            print(f"| {title} | {mode} | {times} | {launches} | {error:.1e} |", flush=True)
            agree &= launches > 0 and error <= TOLERANCE
    if not agree:
        sys.exit("a patched model's results differ from PyTorch's, or it never ran ckgen")


if __name__ == "__main__":
    main()
