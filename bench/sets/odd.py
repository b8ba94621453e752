"""Shapes and addresses off the 16-byte grid."""

from torch import Tensor, mm

from bench.dense import Data, Problem, case, matrices, with_cublas, with_plumb
from bench.model import Rival, Set


def with_padding(data: Data) -> Rival:
    """A careful user's workaround: copy what is odd into aligned buffers that are kept, call cuBLAS, copy back."""
    problem, padded = data.problem, data.problem.aligned()
    wide_a = matrices(1, padded.m, padded.k, problem.layout[0], data.a)[0].zero_()
    wide_b = matrices(1, padded.k, padded.n, problem.layout[1], data.b)[0].zero_()
    wide_out = data.out_like.new_empty(padded.m, padded.n)

    def pad(matrix: Tensor, wide: Tensor) -> Tensor:
        if matrix.shape == wide.shape and matrix.data_ptr() % 16 == 0:
            return matrix
        wide[: matrix.shape[0], : matrix.shape[1]].copy_(matrix)
        return wide

    def run(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
        a, b = pad(a, wide_a), pad(b, wide_b)
        if out.shape == wide_out.shape:
            return mm(a, b, out=out)
        return out.copy_(mm(a, b, out=wide_out)[: problem.m, : problem.n])

    return data.rival("padded", run)


def with_aligned_plumb(data: Data) -> Rival:
    return with_plumb(Data(data.problem.aligned(), data.settings), "aligned")


RIVALS = (with_plumb, with_cublas, with_padding, with_aligned_plumb)
FORWARD = [
    (Problem(4095, 4095, 4095), ""),
    (Problem(4097, 4097, 4097), ""),
    (Problem(4096, 4096, 4097), ""),
    (Problem(4096, 4097, 4096), "odd output"),
    (Problem(4096, 4098, 4098), ""),
    (Problem(4096, 4096, 4096, a_offset=1), "X+2 bytes"),
    (Problem(8192, 50257, 768), "odd output"),
    (Problem(8192, 768, 50257), ""),
]
# Of GPT-2's logits Y = X W^T: dX = dY W and dW = dY^T X.
GRADIENTS = [(Problem(8192, 768, 50257, "nn"), "dX"), (Problem(50257, 768, 8192, "tn"), "dW")]

SETS = [
    Set(
        "odd",
        "the alignment cliff; `aligned` is Plumb with each dimension rounded up to a multiple of 8",
        [
            case(problem, RIVALS, note, group)
            for group, problems in (("forward", FORWARD), ("gradients", GRADIENTS))
            for problem, note in problems
        ],
    ),
    Set("sweep", "squares from 4088 to 4104", [case(Problem(size, size, size)) for size in range(4088, 4105)]),
]
