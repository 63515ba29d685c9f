"""Each built-in kind's name, unit, limits and default sweep."""

from dataclasses import replace

from brinell.corruptions import blur, digital, geometry, light, noise, weather
from brinell.corruptions.kind import Corruption, by_size, fixed, in_pixels, up_to
from brinell.corruptions.presets import PRESETS

VERSION = 2
"""Raise it when the same kind, strength and seed give other images."""

DEFAULT = (
    *("brightness", "gaussian_blur", "occlusion", "jpeg", "gaussian_noise"),
    *("rain", "fog", "glare", "tilt", "low_resolution"),
)

_AREA, _SIDE_LOST = "share of the area", "share of each side's pixels lost"
_SHARE, _PIXELS = (0, 1), (0, 200)


def _graded(title: str) -> Corruption:
    return Corruption(title, "severity", None, (0, 5), fixed(0.5, 1, 2, 3, 4, 5))


# Where a sweep meets a preset, a run with --severities asks the model once for both.
# fmt: off
_KINDS = {
    "brightness": Corruption(
        "Brightness", "relative change", light.brightness, (-1, 4), fixed(-.3, -.2, -.1, .1, .2, .3)),
    "gaussian_blur": Corruption(
        "Gaussian blur", "sigma in pixels", blur.gaussian_blur, _PIXELS,
        in_pixels((.4, .6, .8, 1, 1.3, 1.6), (.5, 1, 2, 3, 4, 6))),
    "occlusion": Corruption("Occlusion", _AREA, light.occlusion, _SHARE, fixed(.02, .05, .1, .2, .3, .4)),
    "jpeg": Corruption("JPEG", "100 minus quality", digital.jpeg, (0, 99), fixed(20, 50, 75, 85, 90, 95)),
    "gaussian_noise": Corruption(
        "Gaussian noise", "sigma, for pixels in [0, 1]", noise.gaussian_noise, _SHARE,
        by_size((.02, .04, .06, .08, .12, .16), (.02, .04, .08, .12, .18, .26))),
    "rain": Corruption(
        "Rain", "share of the area under streaks", weather.rain, (0, .95), fixed(.05, .1, .2, .3, .45, .6)),
    "fog": Corruption(
        "Fog", "thickness, where 1 equals the scene's light", weather.fog, (0, 20), fixed(.1, .5, 1, 1.5, 2, 3)),
    "glare": Corruption("Glare", "share of the area washed out", light.glare, _SHARE, fixed(.02, .05, .1, .2, .35, .5)),
    "tilt": Corruption("Tilt", "degrees away from the camera", geometry.tilt, (0, 85), up_to(60)),
    "low_resolution": Corruption(
        "Low resolution", _SIDE_LOST, digital.low_resolution, _SHARE,
        by_size((.1, .25, .4, .5, .6, .75), (.25, .5, .65, .75, .85, .9))),
    "shadow": Corruption("Shadow", "share of the light lost in the shade", light.shadow, _SHARE, up_to(.9)),
    "rotation": Corruption(
        "Rotation", "degrees anticlockwise", geometry.rotation, (-180, 180), fixed(-45, -20, -5, 5, 20, 45)),
    "jpeg_recompression": Corruption(
        "Repeated JPEG", "saves at quality 50", digital.jpeg_recompression, (0, 200), fixed(1, 2, 4, 8, 12, 20)),
    "shot_noise": Corruption(
        "Shot noise", "sigma at white", noise.shot_noise, (0, 2),
        by_size((.025, .05, .1, .15, .2, .25), (.05, .1, .2, .3, .45, .6))),
    "impulse_noise": Corruption(
        "Impulse noise", "share of the values turned black or white", noise.impulse_noise, _SHARE,
        by_size((.01, .02, .03, .05, .07, .1), (.01, .03, .06, .09, .17, .27))),
    "speckle_noise": Corruption(
        "Speckle noise", "sigma, relative to each value", noise.speckle_noise, (0, 2),
        by_size((.03, .06, .1, .16, .2, .3), (.05, .15, .2, .35, .45, .6))),
    "defocus_blur": Corruption(
        "Defocus", "radius in pixels", blur.defocus_blur, _PIXELS,
        in_pixels((.6, .8, 1.2, 1.6, 2, 3), (1, 2, 4, 6, 8, 10))),
    "glass_blur": _graded("Frosted glass"),
    "motion_blur": Corruption(
        "Motion blur", "sigma of the trail in pixels", blur.motion_blur, _PIXELS,
        in_pixels((.5, 1, 1.5, 2, 3, 4), (1, 3, 5, 8, 12, 15))),
    "zoom_blur": Corruption("Zoom blur", "enlargement during the exposure", blur.zoom_blur, (0, 3), up_to(.3)),
    "snow": _graded("Snow"),
    "frost": Corruption("Frost", "weight of the ice", weather.frost, _SHARE, by_size(
        (.05, .1, .2, .3, .45, .6), (.1, .25, .4, .55, .7, .85))),
    "spatter": _graded("Spatter"),
    "additive_brightness": Corruption(
        "Added brightness", "added to the value of HSV", light.additive_brightness, (-1, 1),
        fixed(.05, .1, .2, .3, .4, .5)),
    "contrast": Corruption(
        "Low contrast", "share of the contrast lost", light.contrast, _SHARE, fixed(.25, .5, .7, .8, .9, .95)),
    "saturate": Corruption("Saturation", "relative change", light.saturate, (-1, 20), fixed(-1, -.7, -.3, .5, 1, 4)),
    "elastic_transform": Corruption(
        "Elastic warp", "typical shift in pixels", geometry.elastic_transform, _PIXELS,
        in_pixels((.25, .5, .75, 1, 1.5, 2), (.5, 1, 2, 3, 4, 6))),
    "pixelate": Corruption(
        "Pixelation", _SIDE_LOST, digital.pixelate, _SHARE,
        by_size((.1, .25, .35, .5, .6, .75), (.25, .5, .6, .7, .75, .85))),
    "jpeg_compression": Corruption(
        "JPEG, standard range", "100 minus quality", digital.jpeg, (0, 99),
        by_size((10, 20, 35, 42, 50, 60), (50, 75, 82, 85, 90, 93))),
}
# fmt: on

_PRESETS = PRESETS | {"jpeg": PRESETS["jpeg_compression"]}
CORRUPTIONS = {name: replace(kind, presets=_PRESETS.get(name)) for name, kind in _KINDS.items()}
