"""Graphs and clustering."""

import torch
import torch.nn.functional as F
from torch import Tensor, float32, int64

from kiln import bench

from .draft import Function, case, load, wide

ops = load("graphs")


def graph(nodes: int, edges: int) -> tuple[Tensor, Tensor]:
    """The offsets of nodes of very uneven degree, some of none, and the node of each edge."""
    owners = (nodes * torch.rand(edges) ** 1.5).long().clamp(max=nodes - 1).sort().values
    owners[owners == 1] = 2
    return torch.searchsorted(owners, torch.arange(nodes + 1), out_int32=True), owners


def without_owners(kernel: Function) -> Function:
    """The first input is the node of each edge, which only the peers need."""
    return lambda _, *tensors, **constants: kernel(*tensors, **constants)


def csr_spmm(small: bool) -> bench.Case:
    nodes, edges, d = (13, 151, 37) if small else (65536, 1 << 20, 128)

    def inputs() -> list[Tensor]:
        offsets, owners = graph(nodes, edges)
        columns = torch.randint(nodes, (edges,), dtype=torch.int32)
        return [owners, offsets, columns, torch.randn(edges), torch.randn(nodes, d)]

    def formula(owners: Tensor, _: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
        return torch.zeros_like(x).index_add_(0, owners, values[:, None] * x[columns])

    def bags(_: Tensor, offsets: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
        return F.embedding_bag(columns, x, offsets[:-1], mode="sum", per_sample_weights=values)

    kernel, outputs = without_owners(ops.csr_spmm), [(float32, nodes, d)]
    peers, moved = {"embedding_bag": bags}, 8 * edges + nodes * (8 * d + 4)
    return case("csr_spmm", small, kernel, formula, inputs, outputs, 1e-6, peers, bytes=moved)


def edge_softmax(small: bool) -> bench.Case:
    nodes, edges, heads = (13, 251, 3) if small else (131072, 1 << 22, 8)

    def inputs() -> list[Tensor]:
        offsets, owners = graph(nodes, edges)
        return [owners, offsets, torch.randn(edges, heads)]

    def formula(owners: Tensor, _: Tensor, scores: Tensor) -> Tensor:
        top = scores.new_full((nodes, heads), -torch.inf)
        top.scatter_reduce_(0, owners[:, None].expand_as(scores), scores, "amax")
        weights = (scores - top[owners]).exp()
        return weights / torch.zeros_like(top).index_add_(0, owners, weights)[owners]

    kernel, outputs = without_owners(ops.edge_softmax), [(float32, edges, heads)]
    moved = 8 * edges * heads + 4 * nodes
    return case("edge_softmax", small, kernel, formula, inputs, outputs, 1e-6, bytes=moved)


def scatter_mean(small: bool) -> bench.Case:
    rows, items, d = (37, 75, 131) if small else (65536, 1 << 19, 128)

    def inputs() -> list[Tensor]:
        return [torch.randn(items, d), torch.randint(rows, (items,))]

    def formula(x: Tensor, index: Tensor) -> Tensor:
        counts = x.new_zeros(rows).index_add_(0, index, x.new_ones(items))
        return x.new_zeros(rows, d).index_add_(0, index, x) / counts.clamp(min=1)[:, None]

    outputs = [(float32, rows, d)]
    return case("scatter_mean", small, ops.scatter_mean, formula, inputs, outputs, 3e-7)


def kmeans_assign(small: bool) -> bench.Case:
    m, k, d = (131, 75, 19) if small else (262144, 1024, 128)

    def inputs() -> list[Tensor]:
        """Distances between these are exact in f16, so one label is right."""
        return [torch.randint(-2, 3, (rows, d)).half() for rows in (m, k)]

    def formula(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        best, labels = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).min(1)
        return labels, wide(best) + points.square().sum(1)

    kernel, outputs = ops.kmeans_assign, [(int64, m), (float32, m)]
    return case("kmeans_assign", small, kernel, formula, inputs, outputs, 0, flops=2 * m * k * d)


CASES = [csr_spmm, edge_softmax, scatter_mean, kmeans_assign]
