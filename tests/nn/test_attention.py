"""`attention` and `MultiHeadAttention` against torch and Keras, and their edge cases."""

import numpy as np
import pytest
import torch
from samples import scrambled
from torch.nn import functional
from torch.testing import assert_close

from selftaught.nn import MultiHeadAttention, attention


def inputs(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def some_mask(*shape):
    mask = torch.rand(shape) > 0.4
    mask[..., 0] = True
    return mask


def assert_same_with_gradients(ours, theirs, our_leaves, their_leaves):
    assert_close(ours, theirs, atol=1e-5, rtol=1e-4)
    given = torch.randn_like(ours)
    ours, theirs = (
        torch.autograd.grad(ours, our_leaves, given, retain_graph=True),
        torch.autograd.grad(theirs, their_leaves, given),
    )
    assert_close(ours, theirs, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("masked", "causal"), [(False, False), (True, False), (False, True)])
def test_attention_equals_torch(masked, causal):
    leaves = inputs((2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 6))
    mask = some_mask(2, 1, 5, 7) if masked else None
    expected = functional.scaled_dot_product_attention(*leaves, mask, is_causal=causal)
    assert_same_with_gradients(attention(*leaves, mask, causal), expected, leaves, leaves)


@pytest.mark.parametrize("scaled", [False, True])
def test_attention_equals_keras(scaled):
    keras = pytest.importorskip("keras")
    query, key, value = inputs((2, 7, 8), (2, 7, 8), (2, 7, 6))
    layer, mask = keras.layers.Attention(use_scale=scaled), some_mask(2, 7)
    layer([query, value, key])
    layer.set_weights([np.array(8**-0.5)] * scaled)
    expected = layer([query, value, key], mask=[None, mask], use_causal_mask=True, return_attention_scores=True)
    ours = attention(query, key, value, mask[:, None], True, True, scale=None if scaled else 1.0)
    assert_close(ours, tuple(expected), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("return_weights", [False, True])
def test_a_query_with_no_keys_gives_zeros_and_finite_gradients(return_weights):
    leaves, mask = inputs((4, 8), (5, 8), (5, 8)), some_mask(4, 5)
    mask[2] = False
    results = attention(*leaves, mask, return_weights=return_weights)
    results = results if return_weights else (results,)
    assert all((result[2] == 0).all() for result in results)
    gradients = torch.autograd.grad(sum(result.square().sum() for result in results), leaves)
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_a_float_mask_is_refused():
    with pytest.raises(TypeError, match=r"boolean.*True"):
        attention(*inputs((4, 8), (4, 8), (4, 8)), torch.ones(4, 4).tril())


@pytest.mark.parametrize(("return_weights", "dropout"), [(False, 0.0), (True, 0.0), (False, 0.5), (True, 0.5)])
def test_a_later_token_cannot_change_earlier_outputs(return_weights, dropout):
    layer, first = MultiHeadAttention(16, 4, dropout=dropout), torch.randn(2, 6, 16)
    second = torch.cat([first[:, :4], torch.randn(2, 2, 16)], dim=1)
    outputs = []
    for sequence in (first, second):
        torch.manual_seed(1)
        result = layer(sequence, causal=True, return_weights=return_weights)
        outputs.append(result[0] if return_weights else result)
    assert torch.equal(outputs[0][:, :4], outputs[1][:, :4])
    assert not torch.equal(outputs[0][:, 4:], outputs[1][:, 4:])


@pytest.mark.parametrize("cross", [False, True])
def test_multi_head_equals_torch(cross):
    width = 10 if cross else 16
    ours = MultiHeadAttention(16, 4, context_width=width)
    theirs = torch.nn.MultiheadAttention(16, 4, kdim=width, vdim=width, batch_first=True)
    projections = ours.query, ours.key, ours.value
    weights = {"in_proj_bias": torch.cat([one.bias for one in projections])}
    weights |= {f"out_proj.{name}": tensor for name, tensor in ours.output.named_parameters()}
    if cross:
        weights |= {f"{name}_proj_weight": one.weight for name, one in zip("qkv", projections, strict=True)}
    else:
        weights["in_proj_weight"] = torch.cat([one.weight for one in projections])
    query, context = inputs((2, 5, 16), (2, 7, width))
    context = context if cross else query
    mask = some_mask(2, context.shape[1])
    options = {"key_padding_mask": ~mask, "average_attn_weights": False}
    expected, expected_weights = torch.func.functional_call(theirs, weights, (query, context, context), options)
    output, attended = ours(query, context if cross else None, mask=mask[:, None], return_weights=True)
    assert_close(attended, expected_weights)
    leaves = [query, context, *ours.parameters()]
    assert_same_with_gradients(output, expected, leaves, leaves)


def test_multi_head_equals_keras():
    keras = pytest.importorskip("keras")
    ours = scrambled(MultiHeadAttention(16, 3, key_size=5, value_size=7, context_width=10))
    theirs, (query, context) = keras.layers.MultiHeadAttention(3, 5, 7), inputs((2, 4, 16), (2, 6, 10))
    theirs(query, context)
    pairs = zip(ours.parameters(), theirs.get_weights(), strict=True)
    theirs.set_weights([tensor.detach().t().reshape(slot.shape).numpy() for tensor, slot in pairs])
    mask = some_mask(2, 4, 6)
    expected = theirs(query, context, attention_mask=mask, return_attention_scores=True)
    assert_close(ours(query, context, mask=mask, return_weights=True), tuple(expected), atol=1e-5, rtol=1e-4)
