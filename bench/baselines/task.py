"""The work that every decoding contender does: ResNet's training transform on ImageNet."""

BATCH = 64
SIZE = 224
SCALE = (0.08, 1.0)
RATIO = (3 / 4, 4 / 3)
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
