"""The peers' losses, and AKA's graph."""

import torch
from torch import Tensor, nn
from torch.nn import functional

TEMPERATURE = 2.0


def identity(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, label_smoothing=0.1)


def triplet(features: Tensor, labels: Tensor) -> Tensor:
    distances, same = torch.cdist(features, features), labels[:, None] == labels
    positive, negative = (distances * same).amax(1), distances.masked_fill(same, 1e9).amin(1)
    return functional.relu(positive - negative + 0.3).mean()


def contrastive(logits: Tensor, labels: Tensor) -> Tensor:
    same = labels[:, None] == labels
    return functional.cross_entropy(logits, same / same.sum(dim=1, keepdim=True))


def distillation(old: Tensor, new: Tensor, before: Tensor) -> Tensor:
    guess = functional.log_softmax(torch.cat([old, new], dim=1) / TEMPERATURE, dim=1)
    target = functional.softmax(before / TEMPERATURE, dim=1)
    return -(TEMPERATURE**2) * (target * guess[:, : old.shape[1]]).sum(dim=1).mean()


class Graph(nn.Module):
    def __init__(self, vertices: int, width: int) -> None:
        super().__init__()
        self.vertices = nn.Parameter(torch.rand(vertices, width))
        self.edge, self.kernel = nn.Linear(width, 1), nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        scores = functional.linear(features, self.edge.weight)
        among = torch.sigmoid(scores - scores.T + self.edge.bias)
        across = functional.softmax(-torch.cdist(features, self.vertices).square() / 4, dim=0)
        adjacency = functional.normalize(torch.cat([among, across], dim=1), p=1)
        nodes = functional.dropout(torch.cat([features, self.vertices]), 0.6)
        return torch.tanh(self.kernel(adjacency @ nodes))
