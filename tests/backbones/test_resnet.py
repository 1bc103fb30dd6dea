import jax
import numpy as np
import pytest
import safetensors.numpy
from helpers import relative_error
from numpy.lib.stride_tricks import sliding_window_view

from lreid_jax.backbones import batch_norm
from lreid_jax.backbones.resnet import convolve
from lreid_jax.backbones.resnet_weights import RESNET, draw_resnet, read_resnet
from lreid_jax.backbones.weights import load_weights
from lreid_jax.runtime import devices
from lreid_jax.runtime.errors import LreidError


def plain_resnet(tensors, x, training):
    """From torchvision's names, on (batch, channels, height, width)."""

    def windows(x, size, stride, fill=0.0):
        padded = np.pad(x, [(0, 0)] * 2 + [(size // 2,) * 2] * 2, constant_values=fill)
        return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]

    def layer(x, conv, norm, stride=1):
        kernel = tensors[f"{conv}.weight"]
        x = np.einsum("bihwrc,oirc->bhwo", windows(x, kernel.shape[2], stride), kernel)
        mean, variance = tensors[f"{norm}.running_mean"], tensors[f"{norm}.running_var"]
        if training:
            mean, variance = x.mean(axis=(0, 1, 2)), x.var(axis=(0, 1, 2))
        x = (x - mean) / np.sqrt(variance + 1e-5) * tensors[f"{norm}.weight"]
        return (x + tensors[f"{norm}.bias"]).transpose(0, 3, 1, 2)

    x = windows(layer(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(4, 5))
    for stage, stride in enumerate((1, 2, 2, 1), start=1):
        at = f"layer{stage}.0."
        y = layer(x, at + "conv1", at + "bn1").clip(0)
        y = layer(layer(y, at + "conv2", at + "bn2", stride).clip(0), at + "conv3", at + "bn3")
        x = (y + layer(x, at + "downsample.0", at + "downsample.1", stride)).clip(0)
    return x.mean(axis=(2, 3))


def from_folder(tensors, folder):
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return read_resnet(load_weights(RESNET, str(folder)), "float32")


def test_resnet_equals_a_plain_one_with_running_and_with_batch_moments(rng, tmp_path):
    tensors = {
        name: x + np.float32(rng.uniform(0, 0.3, x.shape) * (x.ndim == 1))
        for name, x in draw_resnet(2).items()
    }
    resnet, params = from_folder(tensors, tmp_path)
    images = rng.normal(size=(5, 37, 22, 3))  # Odd, so that every padding counts.
    real = np.float32([1, 1, 1, 1, 0])

    tested = jax.jit(resnet.features)(params, images).pooled
    step = devices.parallel(lambda _, params, shard: resnet.in_training(params, *shard))
    trained, _ = step(None, params, devices.shard((images, real), 5))

    channels_first = images.transpose(0, 3, 1, 2)
    assert relative_error(tested, plain_resnet(tensors, channels_first, False)) < 1e-5
    assert relative_error(trained[:4], plain_resnet(tensors, channels_first[:4], True)) < 1e-4


@pytest.mark.parametrize("centre_first", [True, False])
def test_batch_norm_has_the_gradient_that_autodiff_finds(rng, centre_first):
    x, weights = np.float32(rng.normal(2, 3, (2, 4, 3, 5)))
    real, inputs = np.float32([1, 1, 1, 0]), (x, *np.float32(rng.normal(size=(2, 5))))

    def direct(x, scale, bias):
        y = (x[:3] - x[:3].mean(axis=(0, 1))) / (x[:3].var(axis=(0, 1)) + 1e-5) ** 0.5
        return ((y * scale + bias) ** 2 * weights[:3]).sum()

    def ours(x, scale, bias):
        y, moments = batch_norm.batch_norm(x, real, scale, bias, centre_first)
        return (y**2 * weights)[:3].sum(), moments

    step = devices.parallel(lambda _, x, __: jax.grad(ours, (0, 1, 2), has_aux=True)(*x))
    gradients, moments = step(None, inputs, np.zeros(1))
    for found, expected in zip(gradients, jax.grad(direct, (0, 1, 2))(*inputs), strict=True):
        assert relative_error(found, expected) < 1e-5
    np.testing.assert_allclose(moments["variance"], x[:3].var(axis=(0, 1)), rtol=1e-5)


@pytest.mark.parametrize(("size", "stride"), [(1, 2), (3, 1), (3, 2)])
def test_a_bfloat16_convolution_and_its_gradients_are_xlas_own(rng, size, stride):
    x, kernel = (np.float32(rng.normal(size=s)) for s in ((2, 7, 6, 5), (4, size, size, 5)))

    def direct(x, kernel):
        padding, layout = [(size // 2,) * 2] * 2, ("NHWC", "OHWI", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layout)

    def results(function):
        y, backward = jax.vjp(function, x, kernel)
        return y, *backward(y)

    ours = jax.jit(lambda: results(lambda *pair: convolve(*pair, stride, "bfloat16")))()
    for found, expected in zip(ours, jax.jit(lambda: results(direct))(), strict=True):
        assert relative_error(found, expected) < 1e-2


@pytest.mark.parametrize("name", ["conv1.weight", "layer2.0.conv1.weight"])
def test_another_network_is_refused(tmp_path, name):
    tensors = draw_resnet(2)
    tensors[name] = np.zeros((4, 8, 3, 3), np.float32)
    with pytest.raises(LreidError, match=f"no fitting tensor {name}.*ResNet-50"):
        from_folder(tensors, tmp_path)
