"""What is particular to torch tensors: autograd, version counters and exotic kinds."""

import pytest
import torch
from torch.autograd import forward_ad

import plumb


@pytest.mark.parametrize("name", ["a", "b", "bias", "c", "alpha", "beta"])
def test_a_gradient_is_never_lost_in_silence(device, name):
    shapes = {"a": (2, 2), "b": (2, 2), "bias": (2,), "c": (2, 2), "alpha": (), "beta": ()}
    arguments = {key: torch.ones(shape, device=device, requires_grad=key == name) for key, shape in shapes.items()}
    result = plumb.matmul(**arguments)
    assert result.tolist() == [[4, 4], [4, 4]]
    result.relu_().sum().backward()
    assert (arguments[name].grad == {"a": 2, "b": 2, "bias": 2, "c": 1, "alpha": 8, "beta": 4}[name]).all()
    with pytest.raises(ValueError, match=f"^{name} requires grad"):
        plumb.matmul(**arguments, out=torch.empty(2, 2, device=device))


@pytest.mark.parametrize("name", ["a", "b", "bias"])
def test_a_linear_layer_is_recorded_whichever_argument_needs_it(device, name):
    shapes = {"a": (2, 2), "b": (2, 2), "bias": (2,)}
    arguments = {key: torch.ones(shape, device=device, requires_grad=key == name) for key, shape in shapes.items()}
    result = plumb.matmul(**arguments)
    assert result.tolist() == [[3, 3], [3, 3]]
    result.sum().backward()
    assert (arguments[name].grad == 2).all()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_tangent_is_refused():
    with forward_ad.dual_level():
        plain = torch.ones(2, 2)
        dual = forward_ad.make_dual(plain, plain)
        assert plumb.matmul(plain, plain).tolist() == [[2, 2], [2, 2]]
        with pytest.raises(NotImplementedError, match="has no gradient"):
            plumb.matmul(plain, dual)


def test_functional_transforms_are_refused_by_name():
    with pytest.raises(NotImplementedError, match=r"^b is inside a torch\.func transform"):
        torch.vmap(lambda b: plumb.matmul(torch.ones(2, 2), b))(torch.ones(3, 2))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_parameters_are_plain_data_in_inference(device, mode):
    weight = torch.nn.Parameter(torch.eye(3, device=device))
    with mode():
        x = torch.arange(6.0, device=device).view(2, 3)
        assert not plumb.matmul(x, weight.T).requires_grad
        assert torch.equal(plumb.matmul(x, weight, out=torch.empty_like(x)), x)


def test_autograd_notices_that_out_was_overwritten():
    saved, leaf = torch.ones(2, 2), torch.ones(2, 2, requires_grad=True)
    loss = (saved * leaf).sum()
    plumb.matmul(torch.ones(2, 2), torch.ones(2, 2), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_result_is_an_ordinary_tensor(device):
    result = plumb.matmul(torch.ones(2, 2, device=device), torch.ones(2, 2, device=device))
    assert result.untyped_storage().resizable()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: torch.eye(2).to_sparse(), TypeError, "is sparse"),
        (lambda: torch.eye(2, device="meta"), ValueError, "is on the device 'meta'"),
        (lambda: torch.eye(2, dtype=torch.complex64).conj().imag, ValueError, "is a lazily negated view"),
    ],
    ids=["sparse", "meta", "negated"],
)
@pytest.mark.parametrize("name", ["a", "b"])
def test_tensors_that_are_not_plain_memory(make, error, message, name):
    with pytest.raises(error, match=f"^{name} {message}"):
        plumb.matmul(**{"a": torch.eye(2), "b": torch.eye(2), name: make()})


def test_eager_calls_without_a_gradient_take_the_short_cut(monkeypatch):
    """The general path costs the host twice as much."""
    a, out, ends = torch.ones(1, 2, 2), torch.ones(1, 2, 2), torch.tensor([2])
    monkeypatch.setattr("plumb._torch.framework.Torch.products", None)
    results = [
        plumb.matmul(a, a, workspace=torch.empty(8, dtype=torch.uint8), alpha=torch.tensor(2.0)),
        plumb.matmul(a, a, c=a, beta=2),
        plumb.grouped_mm(a[0], a, ends, bias=a[0, 0] * 2, status=torch.empty(1, dtype=torch.int32)),
        plumb.grouped_mm(a, a, counts=ends, out=out, alpha=2),
    ]
    assert [result.unique().item() for result in results] == [4] * 4


def test_a_recorded_call_inside_a_transform_is_refused():
    a = torch.ones(2, 2, requires_grad=True)
    with pytest.raises(NotImplementedError, match=r"torch.func transform"):
        torch.vmap(lambda row: row + plumb.matmul(a, a))(a)
    with pytest.raises(NotImplementedError, match=r"torch.func transform"):
        torch.func.grad(lambda x: plumb.quantize(x, "fp8_row").dequantize().sum())(a)


def test_batched_gradients_are_refused():
    with pytest.raises(NotImplementedError, match="vectorize=True"):
        torch.autograd.functional.jacobian(lambda a: plumb.matmul(a, a), torch.ones(2, 2), vectorize=True)


def at_an_odd_address(tensor):
    """As in a mapped safetensors file whose header is not padded."""
    stored = bytearray(1) + tensor.reshape(-1).view(torch.uint8).numpy().tobytes()
    return torch.frombuffer(stored, dtype=tensor.dtype, offset=1).view(tensor.shape)


def test_inputs_may_start_at_any_byte():
    torch.manual_seed(0)
    x, w, bias = torch.randn(6, 128).bfloat16(), torch.randn(2, 128, 128).bfloat16(), torch.randn(128)
    ends, ids, q = torch.tensor([2, 6]), torch.tensor([[0], [1]] * 3), plumb.quantize(w[0], "fp8_row")

    def results(move):
        a, b = move(x), move(w).requires_grad_()
        stored = plumb.Quantized("fp8_row", q.data, move(q.scales))
        dense = plumb.matmul(a, b[0], bias=move(bias))
        layer = plumb.moe(a, move(ids), move(x[:, :1].clone()), b, b[..., :64])
        b, gradients = b.detach(), torch.autograd.grad(dense.sum() + layer.sum(), b)
        return [
            *(dense, layer, *gradients),
            plumb.matmul(a, stored.mT, c=move(x), alpha=move(bias[0])),
            plumb.grouped_mm(a, b, move(ends)),
            *plumb.grouped_mm([a], [b[1]]),
            plumb.quantize(b, "int4").dequantize(),
            stored.dequantize(),
            plumb.explain(a, b).calls,
        ]

    torch.testing.assert_close(results(at_an_odd_address), results(torch.clone), rtol=0, atol=0)


def test_an_output_at_an_odd_address_is_refused_and_not_copied():
    x = at_an_odd_address(torch.ones(2, 2))
    with pytest.raises(ValueError, match=r"^out is at .* multiple of 4"):
        plumb.matmul(x, x, out=at_an_odd_address(x))
    with pytest.raises(ValueError, match=r"status is at .* multiple of 4"):
        plumb.grouped_mm(x, x[None], torch.tensor([2]), status=at_an_odd_address(torch.ones(1).int()))


@pytest.mark.gpu
def test_a_remembered_workspace_size_follows_the_operands_alignment():
    values = torch.ones(2048 * 2048 + 256, dtype=torch.bfloat16, device="cuda")
    for offset in (0, 1, 256, 129, 0):
        x = values[offset : offset + 2048 * 2048].view(2048, 2048)
        assert (plumb.explain(x, x.T).workspace_bytes > 0) == (offset % 2 == 1)
