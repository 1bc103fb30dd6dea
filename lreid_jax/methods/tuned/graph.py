"""AKA's two graphs and their convolution, in the released code's form and in the paper's."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from scipy.special import ndtr, ndtri

from lreid_jax.runtime.precision import linear

EDGE_BIAS, DROPOUT, CUT_NORMAL_AT = 0.1, 0.6, 2.0


def new_graph(
    vertices: int, width: int, form: str, rng: np.random.Generator, kernel_scale: float = 1.0
) -> PyTree:
    def cut_normal(*shape: int) -> np.ndarray:
        return ndtri(rng.uniform(ndtr(-CUT_NORMAL_AT), ndtr(CUT_NORMAL_AT), shape))

    functions = 1 if form == "code" else 2  # The paper gives each graph its own edges.
    graph = {
        "vertices": rng.uniform(size=(vertices, width)),
        "edge_weights": cut_normal(functions, width),
        "edge_biases": np.full(functions, EDGE_BIAS),
        "kernel": kernel_scale * cut_normal(width, width),
    } | ({"bias": np.zeros(width)} if form == "code" else {})
    return {name: value.astype(np.float32) for name, value in graph.items()}


def _squared_distances(left: Array, right: Array) -> Float[Array, "left right"]:
    return jnp.sum((left[:, None] - right) ** 2, axis=-1)


def _joined(among_images: Array, across: Array, among_vertices: Array) -> Array:
    return jnp.block([[among_images, across], [across.T, among_vertices]])


def _propagated(adjacency: Array, nodes: Array, graph: PyTree, rows: int) -> Array:
    # Only the images' rows are used, and mixing before the kernel spares it the vertices.
    return linear(linear(adjacency[:rows], nodes.T, "float32"), graph["kernel"], "float32")


def code_form(
    graph: PyTree, features: Float[Array, "batch width"], dropout_key: Array | None
) -> Float[Array, "batch width"]:
    """What the graphs add to each image's features. Without a key nothing drops out."""

    def edges(nodes: Array) -> Array:
        scores = jnp.sum(nodes * graph["edge_weights"][0], axis=1)
        weights = jax.nn.sigmoid(scores[:, None] - scores + graph["edge_biases"][0])
        return jnp.where(jnp.eye(len(nodes), dtype=bool), 1, weights)

    vertices = graph["vertices"]
    across = jax.nn.softmax(-_squared_distances(features, vertices) / 4, axis=0)
    nodes = jnp.concatenate([features, vertices])
    adjacency = _joined(edges(features), across, edges(vertices)) + jnp.eye(len(nodes))
    adjacency /= adjacency.sum(axis=1, keepdims=True)
    if dropout_key is not None:
        nodes *= jax.random.bernoulli(dropout_key, 1 - DROPOUT, nodes.shape) / (1 - DROPOUT)
    return jnp.tanh(_propagated(adjacency, nodes, graph, len(features)) + graph["bias"])


def paper_form(graph: PyTree, features: Float[Array, "batch width"]) -> Float[Array, "batch width"]:
    def edges(nodes: Array, function: int) -> Array:
        scores = jnp.sum(jnp.abs(nodes[:, None] - nodes) * graph["edge_weights"][function], axis=-1)
        return jax.nn.sigmoid(scores + graph["edge_biases"][function])

    vertices = graph["vertices"]
    across = jax.nn.softmax(-_squared_distances(features, vertices) / 2, axis=1)
    adjacency = _joined(edges(features, 0), across, edges(vertices, 1))
    nodes = jnp.concatenate([features, vertices])
    return jax.nn.relu(_propagated(adjacency, nodes, graph, len(features)))
