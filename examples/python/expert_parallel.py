"""Expert parallelism: each rank owns some tokens and some experts, and tokens travel to their experts and back.

    torchrun --nproc-per-node 2 examples/python/expert_parallel.py

With a GPU for each rank it uses NCCL, and otherwise gloo on the CPU. Every rank checks its result and gradients
against one process that holds all the experts.
"""

import os
import sys

import torch
from torch import Tensor, distributed
from torch.distributed.nn.functional import all_to_all_single

import plumb

TOKENS, TOP_K, EXPERTS_PER_RANK, HIDDEN, INNER = 96, 4, 4, 128, 64
TOLERANCE = 2**-5  # Of the largest value: a rank's share is rounded to BF16 before it is added to the others.


def exchange(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
    """Gradients take the way back."""
    result: Tensor = all_to_all_single(rows.new_empty(sum(received), rows.shape[1]), rows, received, sent)
    return result


def expert_parallel_moe(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    """`ids` number all the experts, and `gate_up` and `down` hold this rank's alone."""
    ranks, own = distributed.get_world_size(), gate_up.shape[0]

    # A token goes once to each rank that has any of its experts.
    wanted = (ids // own == torch.arange(ranks, device=x.device)[:, None, None]).any(-1)
    destinations, tokens = wanted.nonzero(as_tuple=True)
    sent_counts = wanted.sum(1)
    received_counts = torch.empty_like(sent_counts)
    distributed.all_to_all_single(received_counts, sent_counts)
    sent, received = sent_counts.tolist(), received_counts.tolist()

    # There, the ids of other ranks' experts are out of range, and so add zero.
    local_ids = ids[tokens] - own * destinations[:, None]
    arrived = [exchange(rows, sent, received) for rows in (x[tokens], local_ids, weights[tokens])]
    shares = plumb.moe(arrived[0], arrived[1], arrived[2], gate_up, down)

    returned = exchange(shares, received, sent)
    return x.new_zeros(ranks, *x.shape).index_put((destinations, tokens), returned).sum(0)


def largest_error(device: torch.device) -> float:
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    tokens, experts = TOKENS * ranks, EXPERTS_PER_RANK * ranks
    torch.manual_seed(0)  # Every rank draws the whole problem.
    scores, ids = torch.randn(tokens, experts).to(device).topk(TOP_K)
    x, dy = torch.randn(2, tokens, HIDDEN).to(device, torch.bfloat16)
    gate_up = (torch.randn(experts, 2 * INNER, HIDDEN) * HIDDEN**-0.5).to(x)
    down = (torch.randn(experts, HIDDEN, INNER) * INNER**-0.5).to(x)

    def own(tensor: Tensor) -> Tensor:
        return tensor.detach().chunk(ranks)[rank]

    whole = [tensor.requires_grad_() for tensor in (x, scores.softmax(-1), gate_up, down)]
    y = plumb.moe(whole[0], ids, whole[1], whole[2], whole[3])
    expected = [own(tensor) for tensor in (y, *torch.autograd.grad(y, whole, dy))]

    parts = [own(tensor).requires_grad_() for tensor in whole]
    y = expert_parallel_moe(parts[0], own(ids), *parts[1:])
    found = (y.detach(), *torch.autograd.grad(y, parts, own(dy)))
    errors = [(a - b).abs().max().float() / b.abs().max() for a, b in zip(found, expected, strict=True)]
    return float(torch.stack(errors).max())


def main() -> int:
    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    error = largest_error(device)
    verdict = "agrees with" if error <= TOLERANCE else "differs from"
    sys.stdout.write(f"rank {distributed.get_rank()} on {device} {verdict} one process: largest error {error:.1e}\n")
    distributed.destroy_process_group()
    return 0 if error <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
