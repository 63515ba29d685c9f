"""How a descent steps, starts and restarts."""

from typing import NamedTuple

from brinell.core.norms import L1, Norm


class Attempt(NamedTuple):
    step: float
    """The first step, in units of eps."""
    momentum: float
    last_step: float = 0
    """The share of its first step that a restart ends with, falling evenly on a log scale. 0 is a cosine."""
    rival_weight: float = 1
    true_weight: float = 1
    """With `rival_weight`, the loss of the first few steps. Later ones use the plain margin."""
    from_best: bool = False
    softness: float = 0
    """The first span of the soft backward pass."""
    jitter: float = 0
    """The share of pixels that the first step redraws at random."""
    slack: float = 1
    """The ball that it begins in, in units of eps."""


class Stride(NamedTuple):
    attempts: tuple[Attempt, ...]
    """A pair's first run, then each of its restarts."""
    smoothed: bool = False
    promising_steps: int = 1
    """For this many steps of a first run, the margin that a gradient predicts counts as reached."""
    restart_steps: int = 0
    """0 leaves the length to the network's roughness."""
    luck: float = 0
    """The score that a restart may remove by finding another minimum, beyond what a longer descent would."""


_POLISH = Attempt(1, 0.3, 0.03, from_best=True)

# A first run's step falls as 1/sqrt(age), so it is near its best whenever it is stopped. A restart's
# stays large for long, which averages over the network's kinks and finds minima that a quick descent
# passes by. Random starts mostly end in the same minimum; beginning by only raising the rival, or by
# only lowering the true class, leads to others. A second descent from the best point wins near ties.
PLAIN = Stride(
    (
        Attempt(3, 0.4),
        Attempt(6, 0.2),
        Attempt(6, 0.2, true_weight=0),
        Attempt(3, 0.2, from_best=True),
        Attempt(6, 0.2, rival_weight=0),
        Attempt(6, 0.5),
        Attempt(3, 0.2, from_best=True),
    )
)

# In L1 a descent keeps the first few pixels that it picks, so there are many minima. A restart begins
# in a larger ball and drops pixels at random, and what works well together is left as the ball shrinks.
# Each of those pixels moves far, so slopes over a span suit it, and first steps often overshoot.
SPARSE = Stride(
    (
        Attempt(4, 0.35, softness=1.5),
        Attempt(3, 0.1, 0.25, slack=3, softness=1),
        Attempt(2, 0.1, 0.25, slack=8, jitter=0.3),
        Attempt(1, 0.1, 0.25, slack=3, from_best=True, softness=1, jitter=0.4),
        Attempt(3, 0.1, 0.25, slack=4, true_weight=0),
        Attempt(2, 0.1, 0.25, slack=6, rival_weight=0, softness=1),
        Attempt(3, 0.1, 0.25, slack=3),
        Attempt(1, 0.1, 0.25, slack=2, from_best=True, softness=1, jitter=0.2),
        Attempt(2, 0.1, 0.25, slack=8, jitter=0.3),
        *[_POLISH] * 2,
    ),
    smoothed=True,
    promising_steps=3,
    restart_steps=30,
    luck=0.21,
)

# Where the slope at a point says little, a descent begins on a blurred landscape, with a soft backward
# pass and random jumps, and sharpens it as the step shrinks. Its minima lie inside the ball, so the
# step must end very small.
SMOOTHED = Stride(
    (
        Attempt(2, 0.3, softness=2.5),
        Attempt(3, 0.3, 0.017, from_best=True, softness=2.5, jitter=0.2),
        Attempt(3, 0.3, 0.017, softness=4, jitter=0.4),
        Attempt(1, 0.3, 0.017, from_best=True, softness=0.8, jitter=0.05),
        Attempt(3, 0.3, 0.017, true_weight=0, softness=1.5, jitter=0.3),
        Attempt(3, 0.3, 0.017, rival_weight=0, softness=2.5, jitter=0.2),
        Attempt(1, 0.3, 0.017, from_best=True, softness=0.4),
    ),
    smoothed=True,
    restart_steps=40,
    luck=0.23,
)

SETTLING = Stride((Attempt(0.5, 0.3, 0.05, from_best=True, softness=0.3),) * 2, smoothed=True, restart_steps=20)


def usual_stride(norm: Norm) -> Stride:
    return SPARSE if isinstance(norm, L1) else PLAIN
