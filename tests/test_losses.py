import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from ula_jax import info_nce, log_conditional, logit_adjusted_loss

seeds = st.integers(0, 2**32 - 1)


def problem(seed, count=7, classes=4, values=3):
    rng = np.random.default_rng(seed)
    joint = rng.dirichlet(np.ones(classes * values)).reshape(classes, values)
    return (
        np.float32(3 * rng.normal(size=(count, classes))),
        rng.integers(classes, size=count),
        rng.integers(values, size=count),
        np.float32(reference.log_conditional(joint)),
    )


class TestLogConditional:
    @given(seeds, st.sampled_from([1e-12, 1.0, 55_000.0]))
    def test_agrees_with_the_reference_at_any_scale(self, seed, scale):
        joint = np.random.default_rng(seed).dirichlet(np.full(12, 0.5)).reshape(4, 3)
        assert_allclose(log_conditional(scale * joint), reference.log_conditional(joint), atol=2e-5)

    def test_gradient(self):
        rng = np.random.default_rng(0)
        joint, weights = rng.uniform(0.1, 1, (4, 3)), rng.normal(size=(4, 3))
        ours = jax.grad(lambda j: (weights * log_conditional(j)).sum())(joint)
        theirs = reference.gradient(lambda j: (weights * reference.log_conditional(j)).sum(), joint)
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)

    def test_empty_cell_absent_class_and_unused_bias_value(self):
        joint = jnp.array([[0.3, 0.6, 0], [0.1, 0, 0], [0, 0, 0]])
        expected = [[0.75, 1, 1 / 3], [0.25, 1e-30, 1 / 3], [1e-30, 1e-30, 1 / 3]]
        assert_allclose(log_conditional(joint), np.log(expected), rtol=1e-6, atol=1e-6)

    @given(
        st.lists(st.sampled_from([0, 1e-44, 2e-38, 1e-31, 1e-25, 1e-9, 1]), min_size=6, max_size=6)
    )
    def test_value_and_gradient_are_always_finite(self, cells):
        joint = jnp.array(cells, jnp.float32).reshape(3, 2)
        assert np.isfinite(log_conditional(joint)).all()
        assert np.isfinite(jax.grad(lambda j: 100 * log_conditional(j).sum())(joint)).all()
        assert_allclose(np.exp(log_conditional(joint)).sum(axis=0), 1, rtol=1e-4)

    def test_nan_is_not_hidden(self):
        assert np.isnan(log_conditional(jnp.array([[jnp.nan], [1.0]]))).all()


class TestLogitAdjustedLoss:
    @given(seeds, st.floats(0, 3))
    def test_agrees_with_the_reference(self, seed, eta):
        arguments = problem(seed)
        expected = reference.logit_adjusted_loss(*arguments, eta)
        assert_allclose(logit_adjusted_loss(*arguments, eta), expected, rtol=1e-5, atol=1e-5)

    @pytest.mark.parametrize("position", [0, 3, 4], ids=["logits", "log_prior", "eta"])
    def test_gradient(self, position):
        arguments = [*problem(1), 1.3]

        def varied(loss):
            return lambda x: loss(*arguments[:position], x, *arguments[position + 1 :]).sum()

        ours = jax.grad(varied(logit_adjusted_loss))(arguments[position])
        theirs = reference.gradient(varied(reference.logit_adjusted_loss), arguments[position])
        assert_allclose(ours, theirs, atol=1e-5)

    @given(seeds)
    def test_eta_zero_is_exactly_cross_entropy_even_with_an_infinite_prior(self, seed):
        logits, labels, bias, log_prior = problem(seed)
        log_prior[0] = -np.inf
        logits = logits - logits.max(axis=1, keepdims=True)  # Otherwise Optax rounds more.
        plain = jax.jit(optax.softmax_cross_entropy_with_integer_labels)
        assert_array_equal(
            logit_adjusted_loss(logits, labels, bias, log_prior, 0.0), plain(logits, labels)
        )
        ours = jax.grad(lambda x: logit_adjusted_loss(x, labels, bias, log_prior, 0.0).sum())
        assert_array_equal(ours(logits), jax.grad(lambda x: plain(x, labels).sum())(logits))

    def test_an_example_in_an_empty_cell_has_a_finite_loss_and_a_full_gradient(self):
        def loss(logits):
            prior = jnp.log(jnp.array([[1.0], [0.0]]))
            return logit_adjusted_loss(logits, jnp.array([1]), jnp.array([0]), prior)[0]

        value, slope = jax.value_and_grad(loss)(jnp.zeros((1, 2)))
        assert_allclose(value, 30 * np.log(10), rtol=1e-6)
        assert_allclose(slope, [[1, -1]])

    def test_bfloat16_is_computed_in_float32(self):
        logits, labels, bias, log_prior = problem(2)
        logits, log_prior = jnp.bfloat16(20 * logits), jnp.bfloat16(log_prior)
        losses = logit_adjusted_loss(logits, labels, bias, log_prior, 1.3)
        expected = reference.logit_adjusted_loss(
            np.float32(logits), labels, bias, np.float32(log_prior), 1.3
        )
        assert losses.dtype == jnp.float32
        assert_allclose(losses, expected, rtol=1e-5, atol=2e-5)

    def test_an_index_out_of_range_gives_nan_for_that_example_alone(self):
        labels, bias = jnp.array([0, -1, 2, 0, 0]), jnp.array([0, 0, 0, 3, -1])
        losses = logit_adjusted_loss(jnp.zeros((5, 2)), labels, bias, jnp.zeros((2, 3)))
        assert_array_equal(np.isnan(losses), [False, True, True, True, True])

    def test_misuse_is_named(self):
        logits, labels, bias, log_prior = problem(0)
        with pytest.raises(ValueError, match=r"log_prior must have shape \[4, L\], not \[3, 4\]"):
            logit_adjusted_loss(logits, labels, bias, log_prior.T)
        with pytest.raises(ValueError, match=r"labels must have shape \[7\]"):
            logit_adjusted_loss(logits, labels[:, None], bias, log_prior)
        with pytest.raises(TypeError, match="bias must be integers"):
            logit_adjusted_loss(logits, labels, np.float32(bias), log_prior)

    def test_vmap_over_eta(self):
        arguments, etas = problem(3), np.array([0, 0.5, 2])
        losses = jax.vmap(lambda eta: logit_adjusted_loss(*arguments, eta))(etas)
        expected = [reference.logit_adjusted_loss(*arguments, eta) for eta in etas]
        assert_allclose(losses, expected, atol=1e-5)


def contrast(seed, queue_size):
    rng = np.random.default_rng(seed)
    return [reference.unit_vectors(rng, rows, 3) for rows in (4, 4, queue_size)]


class TestInfoNCE:
    # The sizes lie on both sides of the blocks in which the queue is read.
    @pytest.mark.parametrize("queue_size", [0, 1, 1024, 1025, 3072, 3500])
    @pytest.mark.parametrize("temperature", [1.0, 0.1, 1e-3])
    def test_value_and_query_gradient(self, queue_size, temperature):
        queries, keys, negatives = contrast(queue_size, queue_size)
        tolerance = {"rtol": 2e-4, "atol": 2e-6 / temperature}
        assert_allclose(
            info_nce(queries, keys, negatives, temperature),
            reference.info_nce(queries, keys, negatives, temperature),
            **tolerance,
        )
        ours = jax.grad(lambda q: info_nce(q, keys, negatives, temperature).sum())(queries)
        theirs = reference.gradient(
            lambda q: reference.info_nce(q, keys, negatives, temperature).sum(), queries, 1e-7
        )
        assert_allclose(ours, theirs, rtol=1e-3, atol=2e-5 / temperature)

    @pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
    def test_gradient_in_every_argument(self, differentiate):
        arguments = [*contrast(0, 9), 0.3]
        slopes = differentiate(lambda *a: info_nce(*a).sum(), argnums=(0, 1, 2, 3))(*arguments)
        for position, ours in enumerate(slopes):

            def varied(x, position=position):
                return reference.info_nce(
                    *arguments[:position], x, *arguments[position + 1 :]
                ).sum()

            assert_allclose(ours, reference.gradient(varied, arguments[position]), atol=3e-5)

    def test_second_derivative(self):
        queries, keys, negatives = contrast(1, 2100)

        def plain(q):
            logits = jnp.hstack([(q * keys).sum(1, keepdims=True), q @ negatives.T]) / 0.5
            return -jax.nn.log_softmax(logits)[:, 0].sum()

        ours = jax.hessian(lambda q: info_nce(q, keys, negatives, 0.5).sum())(queries)
        assert_allclose(ours, jax.hessian(plain)(queries), atol=1e-4)

    def test_bfloat16_is_computed_in_float32(self):
        arguments = [jnp.bfloat16(array) for array in contrast(2, 50)]
        losses = info_nce(*arguments, 0.1)
        assert losses.dtype == jnp.float32
        assert_allclose(losses, reference.info_nce(*map(np.float32, arguments), 0.1), rtol=1e-5)

    def test_vmap_over_queues(self):
        problems = [contrast(seed, 1500) for seed in range(2)]
        losses = jax.vmap(info_nce, (0, 0, 0, None))(
            *map(np.stack, zip(*problems, strict=True)), 0.2
        )
        assert_allclose(losses, [reference.info_nce(*p, 0.2) for p in problems], rtol=1e-5)

    @pytest.mark.parametrize("platform", ["cuda", "tpu"])
    def test_accelerators_get_one_product_and_no_loop(self, platform):
        queries, keys, negatives = contrast(0, 5000)
        slope = jax.jit(jax.grad(lambda q: info_nce(q, keys, negatives, 0.1).sum()))

        def lowered(target):
            return jax.export.export(slope, platforms=[target])(queries).mlir_module()

        assert "stablehlo.while" in lowered("cpu")
        assert "stablehlo.while" not in lowered(platform)


@pytest.mark.parametrize("level", [1e8, -1e8, 3e38])
def test_a_shift_of_all_logits_changes_no_loss(level):
    logits, zeros, prior = (
        np.full((1, 3), level, np.float32),
        np.zeros(1, int),
        np.log([[0.5], [0.3], [0.2]]),
    )
    assert logit_adjusted_loss(logits, zeros, zeros, prior, 0.0)[0] == pytest.approx(np.log(3))
    assert logit_adjusted_loss(logits, zeros, zeros, prior)[0] == pytest.approx(np.log(2))
    assert logit_adjusted_loss(0 * logits, zeros, zeros, 0 * prior + level)[0] == pytest.approx(
        np.log(3)
    )
