"""The losses of AKA and its baselines against loops in NumPy, and the parameters each reaches."""

import jax
import numpy as np
import plain
import pytest
from helpers import unit
from scipy.special import expit, log_softmax, rel_entr, softmax
from scipy.stats import entropy

from lreid_jax.backbones.resnet import ResNet
from lreid_jax.methods.tuned import graph, terms
from lreid_jax.methods.tuned.composed import ComposedObjective, Outputs, Pass
from lreid_jax.methods.tuned.knowledge import Plasticity, Stability
from lreid_jax.runtime import devices
from lreid_jax.training.augmentation import Augmentation

LABELS = np.array([0, 0, 2, 2, 1, 1])
NEW, OLD, SLOTS, WIDTH = 3, 5, 11, 7


def softplus(x):
    return np.logaddexp(0, x)


def small_graph(form, rng):
    params = graph.new_graph(4, WIDTH, form, rng)
    return {name: np.float32(x + rng.normal(0, 0.1, x.shape)) for name, x in params.items()}


@pytest.fixture
def seen(rng):
    def outputs():
        params = {"graph": small_graph("code", rng)}
        return Outputs(rng.normal(size=(6, WIDTH)), rng.normal(0, 3, (6, SLOTS)), params)

    old = np.isin(np.arange(SLOTS), np.arange(NEW, NEW + OLD))
    return Pass(outputs(), outputs(), LABELS, NEW, old, np.uint32(5))


def test_identity_and_triplet(seen):
    found = terms.Identity()(seen) | terms.Triplet()(seen)
    assert found == {
        "identity": pytest.approx(plain.cross_entropy(seen.student.logits[:, :NEW], LABELS)),
        "triplet": pytest.approx(plain.triplet(seen.student.features, LABELS), rel=1e-5),
    }


def test_distillation_spreads_the_student_over_old_and_new_people(seen):
    target = softmax(seen.teacher.logits[:, seen.old] / 3, axis=1)
    guess = log_softmax(seen.student.logits[:, : NEW + OLD] / 3, axis=1)[:, NEW:]
    expected = 0.5 * 9 * -(target * guess).sum(axis=1).mean()
    assert terms.Distillation(0.5, 3)(seen)["distillation"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("neighbours", [3, 200])
def test_relaxed_distillation_keeps_the_teachers_likeliest_old_people(seen, neighbours):
    excess = []
    for teacher, student in zip(seen.teacher.logits, seen.student.logits, strict=True):
        top = np.argsort(-teacher[seen.old])[:neighbours]
        q, guess = softmax(teacher[seen.old][top] / 2), softmax(student[seen.old][top] / 2)
        excess.append(4 * rel_entr(q, guess).sum() - 4 * entropy(q))
    assert min(excess) < 0 < max(excess)
    found = terms.RelaxedDistillation(0.5, 2, neighbours, 4)(seen)["distillation"]
    assert found == pytest.approx(0.5 * np.clip(excess, 0, None).mean(), rel=1e-5)


def test_similarity_preservation(seen):
    now, before = (unit(x.features @ x.features.T) for x in (seen.student, seen.teacher))
    expected = 3000 * ((now - before) ** 2).sum() / 6**2
    assert terms.SimilarityPreservation(3000)(seen)["similarity"] == pytest.approx(
        expected, rel=1e-5
    )


def plain_graph(params, features, form, kept=1):
    vertices, weights, biases = (params[x] for x in ("vertices", "edge_weights", "edge_biases"))
    nodes, count = np.concatenate([features, vertices]), len(features)
    adjacency = np.zeros((len(nodes),) * 2)
    for i, j in np.ndindex(adjacency.shape):
        step, own = nodes[i] - nodes[j], int(i >= count)
        if form == "code":
            adjacency[i, j] = 1 if i == j else expit(weights[0] @ step + biases[0])
        else:
            adjacency[i, j] = expit(weights[own] @ np.abs(step) + biases[own])
    squared = np.array([[np.sum((v - k) ** 2) for k in vertices] for v in features])
    across = softmax(-squared / 4, axis=0) if form == "code" else softmax(-squared / 2, axis=1)
    adjacency[:count, count:], adjacency[count:, :count] = across, across.T
    if form == "paper":
        return (adjacency @ nodes @ params["kernel"].T).clip(0)[:count]
    adjacency += np.eye(len(nodes))
    normalised = np.linalg.inv(np.diag(adjacency.sum(axis=1))) @ adjacency
    return np.tanh(normalised @ (nodes * kept @ params["kernel"].T) + params["bias"])[:count]


@pytest.mark.parametrize("form", ["code", "paper"])
@pytest.mark.parametrize("scale", [1, 1000])  # Distances are large, and softplus must bear it.
def test_the_graph_and_its_plasticity_loss(seen, rng, form, scale):
    params, features = small_graph(form, rng), scale * seen.student.features
    seen = seen._replace(student=Outputs(features, None, {"graph": params}))
    kept = np.asarray(jax.random.bernoulli(jax.random.key(5), 0.4, (10, WIDTH))) / 0.4
    added = plain_graph(params, features, form, kept)
    fused = features + added if form == "code" else (features + added) / 2
    distances = np.linalg.norm(fused[:, None] - fused, axis=2)
    hardest = [
        (d[own == LABELS].max(), d[own != LABELS].min())
        for d, own in zip(distances, LABELS, strict=True)
    ]
    each = [
        max(0, softplus(far) - softplus(near) + 0.3) if form == "code" else softplus(far - near)
        for far, near in hardest
    ]

    term = Plasticity(2, form, 4, True)
    loss, cosine = term(seen).values()

    assert loss == pytest.approx(2 * np.mean(each), rel=1e-4)
    assert cosine == pytest.approx(np.vecdot(unit(features), unit(added)).mean(), abs=1e-4)
    if scale == 1:
        without_dropout = plain_graph(params, features, form)
        np.testing.assert_allclose(term.fuse(params, features)[1], without_dropout, atol=1e-5)


def test_stability(seen):
    now, before = (x.params["graph"]["vertices"] for x in (seen.student, seen.teacher))
    code, paper = (Stability(3, form)(seen)["stability"] for form in ("code", "paper"))
    assert code == pytest.approx(3 * np.mean(2 - 2 * np.vecdot(unit(now), unit(before))), rel=1e-4)
    assert paper == pytest.approx(3 * softplus(np.linalg.norm(now - before, axis=1)).mean())


def test_a_new_graph_is_drawn_as_published(rng):
    params = graph.new_graph(64, 256, "code", rng)
    assert params["vertices"].min() >= 0 and params["vertices"].max() < 1
    assert np.abs(params["kernel"]).max() <= 2
    assert params["kernel"].std() == pytest.approx(0.8796, abs=0.01)


ALL_OF_GRAPH = {"vertices", "edges", "convolution"}
REACHES = {
    terms.Identity(): {"backbone", "new neck", "new classes"},
    terms.Triplet(): {"backbone"},
    terms.SimilarityPreservation(1): {"backbone"},
    terms.Distillation(1, 2): {"backbone", "new neck", "new classes", "old neck", "old classes"},
    terms.RelaxedDistillation(1, 2, 200, 0): {"backbone", "old neck", "old classes"},
    Stability(1, "code"): {"vertices"},
    Stability(1, "paper"): {"vertices"},
    Plasticity(1, "code", 4, True): {"backbone", *ALL_OF_GRAPH},
    Plasticity(1, "paper", 4, True): ALL_OF_GRAPH,
    Plasticity(1, "paper", 4, False): {"backbone", *ALL_OF_GRAPH},
}


@pytest.mark.parametrize("term", REACHES, ids=str)
def test_which_parameters_each_loss_reaches(rng, term):
    """The backbone is reached through its features, which stand in for it."""

    def draw():
        heads = {
            "classifier": rng.normal(size=(SLOTS, WIDTH)),
            "scales": rng.normal(size=(3, WIDTH)),
        }
        params = {"heads": heads, "graph": small_graph(getattr(term, "form", "code"), rng)}
        return params, rng.normal(size=(6, WIDTH))

    (params, features), (teacher, teacher_features) = draw(), draw()
    neck_of = np.repeat([0, 1, 0], [NEW, OLD, SLOTS - NEW - OLD])
    frozen = {"teacher": teacher, "classes": NEW, "all_classes": NEW + OLD, "neck_of": neck_of}

    def loss(params, features):
        encoded = (features, features), (teacher_features, teacher_features)
        whole = {"labels": LABELS, "seed": np.uint32(0)}
        found = ComposedObjective(None, None, (term,)).losses(params, frozen, encoded, whole)
        return next(iter(found.values()))

    by_group, by_features = jax.jit(jax.grad(loss, (0, 1)))(params, features)
    heads, own = by_group["heads"], by_group["graph"]
    parts = {
        "backbone": by_features,
        **dict(zip(("new neck", "old neck", "spare neck"), heads["scales"], strict=True)),
        **dict(
            zip(
                ("new classes", "old classes", "spare classes"),
                np.split(heads["classifier"], [NEW, NEW + OLD]),
                strict=True,
            )
        ),
        "vertices": own["vertices"],
        "edges": own["edge_weights"],
        "convolution": own["kernel"],
    }
    assert {name for name, x in parts.items() if np.any(x)} == REACHES[term]


def test_detaching_cuts_only_the_way_through_the_graphs(seen):
    params, features = seen.student.params["graph"], np.float32(seen.student.features)
    detached, attached = (
        jax.grad(lambda x, d=detach: Plasticity(1, "code", 4, d).fuse(params, x)[0].sum())(features)
        for detach in (True, False)
    )
    np.testing.assert_array_equal(detached, 1)
    assert np.abs(attached - 1).max() > 0.01


def test_each_site_has_its_own_neck_and_the_teacher_sees_the_same_images(rng):
    resnet, seen = ResNet(1, (1, 1, 1, 1), "float32"), []
    shapes = jax.eval_shape(resnet.init, jax.random.key(0), np.zeros((1, 16, 8, 3)))["params"]
    params = {
        "backbone": jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), shapes),
        "heads": {"classifier": rng.normal(size=(4, 32)), "scales": rng.normal(size=(2, 32))},
    }
    frozen = {"teacher": params, "classes": 1, "all_classes": 3, "neck_of": np.array([0, 1, 1, 0])}
    objective = ComposedObjective(
        resnet, Augmentation(0.5, 1, 0.5, 0), (lambda x: seen.append(x) or {},)
    )
    rows = {
        "pixels": rng.integers(0, 256, (6, 16, 8, 3), np.uint8),
        "seeds": np.arange(6, dtype=np.uint32),
        "real": np.ones(6, np.float32),
    }
    step = devices.parallel(lambda _, shared, shard: objective.encode(*shared, shard))
    encoded, moments = step(None, (params, frozen), devices.shard(rows, 6))

    objective.losses(params, frozen, encoded, {"labels": LABELS, "seed": 0})

    ((student, teacher, _, _, old, _),), heads = seen, params["heads"]
    x = np.asarray(student.features, np.float64)
    neck = (x - x.mean(axis=0)) / np.sqrt(x.var(axis=0) + 1e-5)
    expected = [
        neck * heads["scales"][n] @ row
        for n, row in zip([0, 1, 1], heads["classifier"], strict=False)
    ]
    np.testing.assert_allclose(student.logits[:, :3].T, expected, atol=1e-3)
    np.testing.assert_allclose(teacher.logits, student.logits, atol=1e-5)
    np.testing.assert_allclose(moments["neck"]["mean"], x.mean(axis=0), atol=1e-5)
    assert old.tolist() == [False, True, True, False]
