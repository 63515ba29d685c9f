"""The five severities of ImageNet-C and CIFAR-10-C (Hendrycks and Dietterich, 2019), as each function takes them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from brinell.corruptions import blur, digital, geometry, light, noise, weather
from brinell.corruptions.recipe import Step
from brinell.store.natural_records import is_small

SEVERITIES = range(1, 6)


class Presets(NamedTuple):
    function: Callable[..., Tensor]
    large: Sequence[Any]
    small: Sequence[Any]

    def step(self, severity: int, side: int) -> Step:
        row = (self.small if is_small(side) else self.large)[severity - 1]
        return Step(self.function, row if isinstance(row, tuple) else (row,))


# fmt: off
PRESETS = {
    "gaussian_noise": Presets(noise.gaussian_noise, [.08, .12, .18, .26, .38], [.04, .06, .08, .09, .1]),
    "shot_noise": Presets(
        noise.shot_noise,
        [photons**-0.5 for photons in (60, 25, 12, 5, 3)],
        [photons**-0.5 for photons in (500, 250, 100, 75, 50)],
    ),
    "impulse_noise": Presets(noise.impulse_noise, [.03, .06, .09, .17, .27], [.01, .02, .03, .05, .07]),
    "defocus_blur": Presets(
        blur.defocus_blur,
        [(3, .1), (4, .5), (6, .5), (8, .5), (10, .5)],
        [(.3, .4), (.4, .5), (.5, .6), (1, .2), (1.5, .1)],
    ),
    "glass_blur": Presets(
        blur.glass_blur,
        [(.7, 1, 2), (.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
        [(.05, 1, 1), (.25, 1, 1), (.4, 1, 1), (.25, 1, 2), (.4, 1, 2)],
    ),
    "motion_blur": Presets(
        blur.motion_blur,
        [(3, 10), (5, 15), (8, 15), (12, 15), (15, 20)],
        [(1, 6), (1.5, 6), (2, 6), (2, 8), (2.5, 9)],
    ),
    "zoom_blur": Presets(
        blur.zoom_blur,
        [(.11, .01), (.15, .01), (.2, .02), (.24, .02), (.3, .03)],
        [(.06, .01), (.11, .01), (.15, .01), (.2, .01), (.25, .01)],
    ),
    "snow": Presets(
        weather.snow,
        [(.1, .3, 3, .5, 10, 4, .8), (.2, .3, 2, .5, 12, 4, .7), (.55, .3, 4, .9, 12, 8, .7),
         (.55, .3, 4.5, .85, 12, 8, .65), (.55, .3, 2.5, .85, 12, 12, .55)],
        [(.1, .2, 1, .6, 8, 3, .95), (.1, .2, 1, .5, 10, 4, .9), (.15, .3, 1.75, .55, 10, 4, .9),
         (.25, .3, 2.25, .6, 12, 6, .85), (.3, .3, 1.25, .65, 14, 12, .8)],
    ),
    "frost": Presets(
        weather.frost,
        [(.4, 1), (.6, .8), (.7, .7), (.7, .65), (.75, .6)],
        [(.2, 1), (.3, 1), (.4, .9), (.4, .85), (.45, .75)],
    ),
    "fog": Presets(
        weather.fog,
        [1.5, 2, (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
        [(.2, 3), (.5, 3), (.75, 2.5), 1, (1.5, 1.75)],
    ),
    "additive_brightness": Presets(light.additive_brightness, [.1, .2, .3, .4, .5], [.05, .1, .15, .2, .3]),
    "contrast": Presets(light.contrast, [.6, .7, .8, .9, .95], [.25, .5, .6, .7, .85]),
    "elastic_transform": Presets(
        geometry.elastic_preset,
        # ImageNet-C multiplies by 244 for its images of 224 pixels.
        [tuple(share * 244 / 224 for share in row)
         for row in ((2, .7, .1), (2, .08, .2), (.05, .01, .02), (.07, .01, .02), (.12, .01, .02))],
        [(0, 0, .08), (.05, .2, .07), (.08, .06, .06), (.1, .04, .05), (.1, .03, .03)],
    ),
    "pixelate": Presets(digital.pixelate, [.4, .5, .6, .7, .75], [.05, .1, .15, .25, .35]),
    "jpeg_compression": Presets(digital.jpeg, [75, 82, 85, 90, 93], [20, 35, 42, 50, 60]),
    "speckle_noise": Presets(noise.speckle_noise, [.15, .2, .35, .45, .6], [.06, .1, .12, .16, .2]),
    "gaussian_blur": Presets(blur.gaussian_blur, [1, 2, 3, 4, 6], [.4, .6, .7, .8, 1]),
    "spatter": Presets(
        weather.spatter,
        [(.65, .3, 4, .69, .6, False), (.65, .3, 3, .68, .6, False), (.65, .3, 2, .68, .5, False),
         (.65, .3, 1, .65, 1.5, True), (.67, .4, 1, .65, 1.5, True)],
        [(.62, .1, .7, .7, .5, False), (.65, .1, .8, .7, .5, False), (.65, .3, 1, .69, .5, False),
         (.65, .1, .7, .69, .6, True), (.65, .1, .5, .68, .6, True)],
    ),
    "saturate": Presets(light.saturate, [-.7, -.9, 1, (4, .1), (19, .2)], [-.7, -.9, .5, (1, .1), (1.5, .2)]),
}
# fmt: on
