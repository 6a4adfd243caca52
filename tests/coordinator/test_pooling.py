from types import SimpleNamespace

import numpy as np
import pytest

from fleet_core.artifact.manifest import Span
from fleet_core.errors import InputError
from fleet_core.pooling import Pooling


def pooling(rules, **shapes):
    offsets = np.cumsum([0, *map(np.prod, shapes.values())]).tolist()
    spans = [Span(name, at, shape) for (name, shape), at in zip(shapes.items(), offsets, strict=False)]
    return Pooling(SimpleNamespace(name="model", spans=spans, shared=offsets[-1], settings={"rules": rules}))


def test_a_total_is_the_mean_of_the_rounds():
    rule = pooling("visitors:total", visitors=(2,))
    for total in ([4, 0], [2, 10]):
        weights = rule.moved(np.zeros(2, "f"), np.array(total, "f"), 0, 0)
    assert np.sinh(weights) == pytest.approx([3, 5])


def test_a_subspace_reaches_the_leading_singular_vectors():
    rng, rule = np.random.default_rng(0), pooling("axes:subspace", axes=(1, 10, 2))
    visits, axes = rng.normal(size=(80, 10)) * [5, 4, *[1] * 8], rng.normal(size=(10, 2))
    for _ in range(6):
        total = visits.T @ visits @ (axes / np.linalg.norm(axes, axis=0))
        axes = rule.moved(axes.ravel().astype("f"), total.ravel().astype("f"), 0, 0).reshape(10, 2)
    _, values, expected = np.linalg.svd(visits)
    assert np.abs(expected[:2] @ axes) == pytest.approx(np.diag(values[:2] ** 0.5), abs=0.1)


def test_newton_solves_a_quadratic_and_stands_still_in_pure_noise():
    information, best = np.array([[300.0, 100], [100, 200]]), np.array([0.3, -0.2])
    total = np.append(information @ best, information).astype("f")
    for noise, expected in ((0, best), (500, [0, 0])):
        weights = pooling("a:newton:b", a=(2,), b=(2, 2)).moved(np.zeros(6, "f"), total, noise, 0)
        assert weights == pytest.approx([*expected, 0, 0, 0, 0], abs=1e-3)


def test_a_mean_with_no_members_stays_where_it_is():
    rule = pooling("centres:mean:sizes sizes:share", centres=(2, 1), sizes=(2,))
    weights = rule.moved(np.array([1, 7, 0.5, 0.5], "f"), np.array([30, 0, 10, 0], "f"), 0, 0)
    assert weights == pytest.approx([3, 7, 1, 0], abs=1e-3)


@pytest.mark.parametrize("rules", ["a", "c:total", "a:median", "a:newton:b", "a:subspace", "b:mean:b"])
def test_a_rule_that_does_not_fit_is_refused(rules):
    with pytest.raises(InputError, match="does not fit"):
        pooling(rules, a=(2,), b=(3, 3))
