"""Trains a small network on Fashion-MNIST with JAX, from the plain loader's NumPy arrays.

python train_jax.py emlio://storage1/train emlio://storage1/test
"""

import argparse

import jax
import jax.numpy as jnp

import emlio

Weights = dict[str, jax.Array]


def predict(weights: Weights, images: jax.Array) -> jax.Array:
    features = jax.lax.conv_general_dilated(
        images, weights["filters"], (2, 2), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return jax.nn.relu(features).reshape(len(images), -1) @ weights["dense"]


def loss(weights: Weights, images: jax.Array, labels: jax.Array) -> jax.Array:
    return -jax.nn.log_softmax(predict(weights, images))[jnp.arange(len(labels)), labels].mean()


@jax.jit
def step(weights: Weights, images: jax.Array, labels: jax.Array) -> Weights:
    gradients = jax.grad(loss)(weights, images, labels)
    return jax.tree.map(lambda weight, gradient: weight - 0.02 * gradient, weights, gradients)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("val")
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()

fields = (
    emlio.Image(size=28, mode="L", layout="HWC", mean=0.286, std=0.353),
    emlio.Label(classes=10),
)
# With drop_last every batch has one shape, so the step is compiled once.
train = emlio.Loader(args.train, 64, fields, drop_last=True)
val = emlio.Loader(args.val, 256, fields, shuffle=False)

weights = {
    "filters": jax.random.normal(jax.random.key(0), (4, 4, 1, 16)) / 4,
    "dense": jnp.zeros((13 * 13 * 16, 10)),
}
for epoch in range(args.epochs):
    # JAX may read a batch after step() has returned. Its memory is not reused until JAX lets go.
    for images, labels in train:
        weights = step(weights, images, labels)
    right = sum(int((predict(weights, images).argmax(1) == labels).sum()) for images, labels in val)
    total = len(val.dataset)
    print(f"epoch {epoch}: top-1 {right / total:.2%} ({right} of {total})")
