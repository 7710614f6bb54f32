"""Scratch in CUDA graphs, on a real driver."""

import pytest
import torch

import kiln

pytestmark = pytest.mark.gpu

SOURCE = """
@kernel
def flip(x: f32[N], y: Out[f32[N]]):
    kept = scratch(f32, N)
    for n in grid(tiles(N, 1024)):
        kept[n] = x[n] + 1
    for n in grid(tiles(N, 1024)):
        y[n] = kept[N - 1 - n]
"""

SIZE = 1 << 24


def capture(flip, x, y, calls, **options):
    graph = torch.cuda.CUDAGraph(**options)
    with torch.cuda.graph(graph):
        for _ in range(calls):
            flip(x, y)
    return graph


def test_graphs_and_eager_calls_run_at_once():
    flip = kiln.compile(SOURCE).flip
    x, y = torch.randn(2, 3, SIZE, device="cuda")
    graphs = [capture(flip, x[i], y[i], 5, keep_graph=True) for i in range(2)]
    streams = [torch.cuda.Stream() for _ in range(3)]
    for _ in range(3):
        x.normal_()
        torch.cuda.synchronize()
        works = [graphs[0].replay, graphs[1].replay, lambda: flip(x[2], y[2])]
        for stream, work in zip(streams, works, strict=True):
            with torch.cuda.stream(stream):
                work()
        torch.cuda.synchronize()
        assert torch.equal(y, x.flip(1) + 1)


def test_a_graph_has_only_kernels():
    driver = pytest.importorskip("cuda.bindings.driver")
    x, y = torch.randn(2, 4096, device="cuda")
    graph = capture(kiln.compile(SOURCE).flip, x, y, 3, keep_graph=True)
    status, _, nodes = driver.cuGraphGetNodes(driver.CUgraph(graph.raw_cuda_graph()))
    assert (int(status), nodes) == (0, 6)


def test_memory_stays_flat_over_many_captures():
    """Other processes may be using the GPU, so a leak is made larger than all its memory."""
    flip = kiln.compile(SOURCE).flip
    x, y = torch.zeros(2, 1 << 29, device="cuda")
    count = torch.cuda.mem_get_info()[1] // x.nbytes + 1
    capture(flip, x, y, count)
    for _ in range(count):
        capture(flip, x, y, 1).replay()
        torch.cuda.synchronize()
    assert y.min() == y.max() == 1
