"""The fake GPU catches each kind of fault that it is there for, and allows what CUDA allows."""

import copy

import pytest
import torch


def ones():
    return torch.ones(3, device="cuda")


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()
    return graph, result


def test_tensors_know_where_they_are(gpu):
    layer = torch.nn.Linear(3, 1).to("cuda")
    layer(ones()).sum().backward()
    there = [ones()[1:], ones() * torch.tensor(2.0), ones()[torch.tensor([0])], layer.weight.grad]
    there += [copy.deepcopy(layer).bias, torch.ones(1).to(ones()), ones().new_zeros(2)]
    here = [ones().cpu(), torch.ones(3).copy_(ones()), torch.ones(3).view_as(ones())]
    assert [x.device.type for x in there + here] == ["cuda"] * 7 + ["cpu"] * 3


@pytest.mark.parametrize(
    "fault",
    [
        lambda: ones() + torch.ones(3),
        lambda: torch.cat([ones(), torch.ones(3)]),
        lambda: torch.nn.Linear(3, 1)(ones()),
        lambda: torch.ones(3)[ones().long()],
        lambda: torch.zeros(()).add_(ones().sum()),
        lambda: ones().index_select(0, torch.tensor([0])),
        lambda: ones().__setitem__(ones().long(), torch.ones(3)),
        lambda: ones().numpy(),
        lambda: torch.rand(3, device="cuda", generator=torch.Generator()),
        lambda: torch.nn.LSTM(3, 1).to("cuda").eval()(ones()[None]),
    ],
)
def test_what_cuda_refuses(gpu, fault):
    with pytest.raises((RuntimeError, TypeError), match=r"same device|numpy|generator|training"):
        fault()


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x[x.argmax()],
        lambda x: x[[0, 1]],
        lambda x: x.copy_(torch.ones(3)),
        lambda x: torch.ones(3).to("cuda"),
        lambda x: torch.tensor([1.0], device="cuda"),
    ],
)
def test_what_only_a_capture_refuses(gpu, fault):
    x = ones()
    fault(x)
    with pytest.raises(RuntimeError, match="capturing"):
        captured(lambda: fault(x))


def test_a_graph_repeats_its_kernels_on_the_same_memory_with_the_same_constants(gpu):
    x, total, on_host = ones().requires_grad_(), ones(), torch.tensor(2.0)

    def step():
        (slope,) = torch.autograd.grad((x * x * on_host).sum(), x)
        total.add_(slope)
        return slope

    graph, slope = captured(step)
    assert total.tolist() == [1] * 3 and slope.isnan().all()  # nothing has run yet
    graph.replay()
    x.detach().fill_(3)
    on_host.fill_(100)
    graph.replay()
    assert (slope.tolist(), total.tolist()) == ([12] * 3, [1 + 4 + 12] * 3)


def test_destroying_a_graph_spoils_a_capture(gpu):
    graphs = [captured(ones)]
    with pytest.raises(RuntimeError, match="destroyed"):
        captured(graphs.clear)


def test_memory_is_cached_when_freed_and_runs_out(gpu):
    gpu.total = 20
    ones()
    assert torch.cuda.mem_get_info() == (8, 20)
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info() == (20, 20)
    with pytest.raises(torch.OutOfMemoryError):
        ones() + 1


def test_what_mps_refuses(mps):
    with pytest.raises(TypeError, match="float64"):
        torch.ones(1).double().to("mps")
    with pytest.raises(RuntimeError, match="freed"):
        torch.ones(1).to("mps", non_blocking=True)
