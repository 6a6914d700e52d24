"""The optimizers of penalized likelihoods."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from geoml.models.linear.families import build_class_response
from geoml.models.linear.likelihood import Likelihood


@pytest.mark.parametrize("class_count", [2, 5])
def test_approximate_minimum_matches_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6)) @ rng.normal(size=(6, 6))
    labels = (X @ rng.normal(size=(6, class_count)) + rng.gumbel(size=(300, class_count))).argmax(1)
    weights = rng.uniform(0.5, 2, 300)
    family, y = build_class_response(labels, class_count)
    likelihood = Likelihood(np.column_stack([np.ones(300), X]), y, weights, family)
    coefficients = likelihood.minimize_approximately(np.array([1e-6, *[2.0] * 6]))
    peer = LogisticRegression(C=1 / 2, tol=1e-10, max_iter=5000).fit(X, labels, weights)
    np.testing.assert_allclose(
        family.inverse_link(likelihood.compute_scores(coefficients)),
        peer.predict_proba(X)[:, -y.shape[1] :],
        atol=0.01,
    )
