"""Sums over non-projective trees, by the matrix-tree theorem (Koo et al. 2007; Smith and Smith 2007).

    Z = det L            L(d, d) = Σ_h arc(h → d),  L(h, d) = -arc(h → d)  over the words

The determinant comes from eliminating words one by one, last first: whatever hung from the eliminated word now hangs
from that word's heads. A pivot is the sum of a word's remaining incoming weights, so nothing is subtracted (Grassmann,
Taksar and Heyman 1985). With a single root, the root's arcs count as infinitely small: they stay out of every pivot but
the last.
"""

import math

import numpy as np

from plait.kernels import Floats, kernel
from plait.kernels.compiler.products import sum_product
from plait.kernels.elementary import log
from plait.kernels.logspace import exp_into

# While the product of the pivots stays above this, what underflows cannot matter.
_LEAST_PRODUCT = 1e-200


@kernel
def eliminate(arcs: Floats, single_root: bool, marginals: Floats) -> float:
    """log Z, with marginals right to about 1e-15, or NaN if this sentence must be left to `escape`.

    `marginals` may be `arcs` itself.
    """
    size, first_head = len(arcs), int(single_root)
    work = np.zeros((5, size, size))
    # Row size - 1 - k of these two is made when word k goes: the shares of its heads, and its arcs to dependents.
    shares, outgoing = work[0], work[1]
    weights, gradient, transposed = work[2], work[3], work[4]
    inverses, scale, terms = np.ones(size), np.zeros(size), np.empty(size)
    exp_into(arcs, weights)
    scale[0] = 1.0
    for head in range(size):
        for word in range(size):
            scale[word] += weights[head, word]
    log_scale = 0.0
    for word in range(size):
        log_scale, scale[word] = log_scale + log(scale[word]), 1.0 / scale[word]
    for head in range(size):
        for word in range(size):
            weights[head, word] *= scale[word]

    product = 1.0
    for k in range(size - 1, 0, -1):
        step = size - 1 - k
        sum_product(outgoing[:step, k], shares, shares[step, :k])
        sum_product(shares[:step, k], outgoing, outgoing[step, :k])
        for other in range(k):
            shares[step, other] += weights[other, k]
            outgoing[step, other] += weights[k, other]
        pivot = 0.0
        for other in range(np.uint64(first_head if k > 1 else 0), np.uint64(k)):
            pivot += shares[step, other]
        product, inverses[k] = product * pivot, 1.0 / pivot
        if not product > _LEAST_PRODUCT:
            return np.nan
        inverse = inverses[k]
        for other in range(k):
            shares[step, other] *= inverse

    # The same steps backwards give the gradient of log Z with respect to each weight.
    for k in range(1, size):
        step = size - 1 - k
        sum_product(shares[step, :k], gradient, gradient[k, :k])
        sum_product(outgoing[step, :k], transposed, terms[:k])
        children, inverse = 0.0, inverses[k]
        for other in range(k):
            children += shares[step, other] * terms[other]
        for other in range(k):
            transposed[k, other] = (terms[other] + 1.0 - children) * inverse
        if single_root and k > 1:
            transposed[k, 0] = terms[0] * inverse
        for other in range(k):
            gradient[other, k], transposed[other, k] = transposed[k, other], gradient[k, other]
    for head in range(size):
        for word in range(size):
            marginals[head, word] = weights[head, word] * gradient[head, word]
    return math.log(product) + log_scale
