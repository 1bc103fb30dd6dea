"""Slow, direct versions of the maths, written from the definitions."""

import numpy as np
from scipy.special import log_softmax, softmax


def ranking(distances, query, gallery):
    """AP, first rank and INP of each query that has a match."""
    outcomes = []
    for index, row in enumerate(distances):
        order = np.argsort(row, kind="stable")
        right = gallery.people[order] == query.people[index]
        if query.cameras is not None:
            right = right[~(right & (gallery.cameras[order] == query.cameras[index]))]
        if ranks := (np.flatnonzero(right) + 1).tolist():
            precision = np.mean([k / rank for k, rank in enumerate(ranks, start=1)])
            outcomes.append((precision, ranks[0], len(ranks) / ranks[-1]))
    return np.array(outcomes).reshape(-1, 3)


def reranked(queries, gallery, k1=20, k2=6, share=0.3):
    x = np.concatenate([queries, gallery]).astype(np.float64)
    d = np.maximum((x**2).sum(1)[:, None] + (x**2).sum(1) - 2 * x @ x.T, 0)
    d /= np.maximum(d.max(axis=1, keepdims=True), 1e-12)
    order = np.argsort(d - 2 * np.eye(len(x)), axis=1, kind="stable")

    def reciprocal(i, k):
        return {j for j in order[i, : k + 1] if i in order[j, : k + 1]}

    v = np.zeros_like(d)
    for i in range(len(x)):
        own = reciprocal(i, k1)
        smaller = [reciprocal(j, round(k1 / 2)) for j in own]
        members = sorted(own.union(*(s for s in smaller if 3 * len(s & own) > 2 * len(s))))
        v[i, members] = np.exp(-d[i, members]) / np.exp(-d[i, members]).sum()
    v = np.stack([v[order[i, :k2]].mean(axis=0) for i in range(len(x))])
    m = np.stack([np.minimum(row, v[len(queries) :]).sum(axis=1) for row in v[: len(queries)]])
    return (1 - share) * (1 - m / (2 - m)) + share * d[: len(queries), len(queries) :]


def squared_wasserstein(x, y):
    from scipy.linalg import eigh, eigvalsh

    x, y = x.astype(np.float64), y.astype(np.float64)
    first, second = (np.cov(z.T) if len(z) > 1 else np.zeros((z.shape[1],) * 2) for z in (x, y))
    values, vectors = eigh(second)
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    cross = np.sqrt(np.maximum(eigvalsh(root @ first @ root), 0)).sum()
    return np.sum((x.mean(0) - y.mean(0)) ** 2) + np.trace(first) + np.trace(second) - 2 * cross


def cross_entropy(logits, labels):
    target = 0.9 * np.eye(logits.shape[1])[labels] + 0.1 / logits.shape[1]
    return -(target * log_softmax(logits, axis=1)).sum(axis=1).mean()


def triplet(x, labels):
    d = np.linalg.norm(x[:, None] - x, axis=2)
    return np.mean(
        [
            max(0, row[labels == y].max() - row[labels != y].min() + 0.3)
            for row, y in zip(d, labels, strict=True)
        ]
    )


def contrastive(logits, labels):
    return -np.mean(
        [log_softmax(row)[labels == y].mean() for row, y in zip(logits, labels, strict=True)]
    )


def layer_norm(x, tensors, name):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]


def transformer(x, tensors, prefix, causal):
    """All tokens of one sequence after each of two blocks in open_clip's layout."""
    outputs = []
    for index in range(2):
        t = {
            k.removeprefix(f"{prefix}transformer.resblocks.{index}."): v for k, v in tensors.items()
        }
        q, k, v = np.split(
            layer_norm(x, t, "ln_1") @ t["attn.in_proj_weight"].T + t["attn.in_proj_bias"],
            3,
            axis=1,
        )
        mask = np.triu(np.full((len(x), len(x)), -np.inf), 1) if causal else 0
        heads = [slice(start, start + 64) for start in range(0, x.shape[1], 64)]
        mixed = np.hstack(
            [softmax(q[:, h] @ k[:, h].T / 8 + mask, axis=1) @ v[:, h] for h in heads]
        )
        x = x + mixed @ t["attn.out_proj.weight"].T + t["attn.out_proj.bias"]
        hidden = layer_norm(x, t, "ln_2") @ t["mlp.c_fc.weight"].T + t["mlp.c_fc.bias"]
        x = (
            x
            + hidden / (1 + np.exp(-1.702 * hidden)) @ t["mlp.c_proj.weight"].T
            + t["mlp.c_proj.bias"]
        )
        outputs.append(x)
    return outputs
