"""Two gloo ranks on this machine compute sharded products, and compare them with the one-process result."""

import torch
from ranks import run_rank, run_ranks

import plumb


def test_two_ranks_agree_with_one_process(tmp_path):
    run_ranks(__file__, tmp_path)


def check_products(mesh):
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.debug import CommDebugMode

    whole, matrices = Replicate(), {"a": (5, 6), "b": (6, 7)}
    cases = [  # Shapes, placements, options, and the result's placement if it needs no communication.
        (matrices | {"bias": (7,)}, (Shard(0), whole, whole), {"activation": "gelu"}, Shard(0)),
        (matrices | {"bias": (7,)}, (whole, Shard(1), Shard(0)), {"activation": "relu"}, Shard(1)),
        (matrices | {"bias": (7,)}, (Shard(1), Shard(0), whole), {}, Partial()),
        (matrices | {"c": (7,)}, (Shard(1), Shard(0), whole), {"beta": 2.0}, Partial()),
        (matrices | {"bias": (7,)}, (Shard(1), Shard(0), whole), {"activation": "silu"}, None),
        (matrices | {"c": (5, 7)}, (Shard(0), Shard(1), Shard(1)), {"beta": 1.0}, None),
        (matrices | {"bias": (5, 1), "alpha": ()}, (Shard(0), whole, Shard(0), whole), {}, Shard(0)),
        ({"a": (4, 2, 6), "b": (6, 8)}, (Shard(0), whole), {}, Shard(0)),
        ({"a": (3, 4, 6), "b": (6, 8)}, (Shard(1), whole), {}, Shard(1)),
        ({"a": (3, 4, 6), "b": (6,)}, (Shard(0), whole), {}, Shard(0)),
        ({"a": (4, 5, 6), "b": (4, 6, 7)}, (Shard(0), Shard(0)), {}, Shard(0)),
        ({"a": (1, 5, 6), "b": (4, 6, 7)}, (whole, Shard(0)), {}, Shard(0)),
        ({"a": (6,), "b": (6, 7)}, (whole, Shard(1)), {}, Shard(0)),
        ({"a": (5, 6), "b": (6,)}, (Shard(1), Shard(0)), {}, Partial()),
    ]
    for case in cases:
        shapes, placements, options, placement = case
        local = {name: torch.randn(shape, requires_grad=True) for name, shape in shapes.items()}
        spread = {name: distribute_tensor(x, mesh, [p]) for (name, x), p in zip(local.items(), placements, strict=True)}
        with CommDebugMode() as communication:
            y = plumb.matmul(**spread, **options)
        assert placement is None or (y.placements, communication.get_total_counts()) == ((placement,), 0), (case, y)
        y, expected = y.full_tensor(), plumb.matmul(**local, **options)
        y.square().sum().backward()
        expected.square().sum().backward()
        found = [y, *(x.grad.full_tensor() for x in spread.values())]
        torch.testing.assert_close(found, [expected, *(x.grad for x in local.values())], rtol=1e-4, atol=1e-4)


def check_tensor_parallel_model(mesh):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    model, x = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3)), torch.randn(2, 5, 6)
    y = model(x)
    expected = [y, *torch.autograd.grad(y.sum(), list(model.parameters()))]
    parallelize_module(plumb.nn.swap_linears(model), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    y = model(x)
    gradients = torch.autograd.grad(y.sum(), list(model.parameters()))
    torch.testing.assert_close([y + 0, *(gradient.full_tensor() for gradient in gradients)], expected)


if __name__ == "__main__":
    run_rank(check_products, check_tensor_parallel_model)
