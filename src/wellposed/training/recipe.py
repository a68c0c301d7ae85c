"""The table of training methods: each one's model and settings, at three sizes."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from wellposed.choices.adaptation import FEATURES, GRAY_FEATURES
from wellposed.errors import InputError
from wellposed.operators import Operator

PRESETS = ("quick", "cpu", "paper")


@dataclass(frozen=True)
class Recipe:
    objective: str  # bilevel, adaptive, adversarial, supervised or guide
    architecture: str
    sizes: dict[str, Any] = field(default_factory=dict)  # the architecture's arguments
    steps: int = 1000
    batch: int = 8
    patch: int | None = 48  # None: whole images
    rate: float = 1e-3
    gradient_penalty: float = 0
    source_penalty: float = 0
    null_penalty: float = 0
    # Of a supervised network. The first three are the choices of Evangelista et al. 2023.
    teacher: str | None = None  # whose images are the targets; None: the clean images
    stabilizer: str | None = None
    inject: str = "before"  # where the noise goes: before the stabilizer, or after it
    start: str = "pseudo-inverse"  # what the network sees without a stabilizer
    rim: int = 0  # pixels at a patch's edge that the loss leaves out
    settled: float = 0  # the last share of the steps, in which batch norm's statistics stay fixed
    gain_penalty: float = 0  # on a denoiser's gain above 1
    stream: str | None = None  # of an adaptive prior: the problems that it learns from

    @property
    def draws_its_problems(self) -> bool:
        return self.objective in ("adaptive", "guide")

    @property
    def rank(self) -> int:
        """Of the training images."""
        return self.sizes.get("rank", 2)

    @property
    def in_color(self) -> bool:
        return self.objective == "guide" or self.sizes.get("features") == FEATURES

    def patch_shape(self, A: Operator) -> tuple[int, ...]:
        return tuple(min(n, self.patch or n) for n in A.image_shape)

    def describe(self) -> dict[str, Any]:
        return asdict(self)


_CONVEX = {"channels": 16, "layers": 1, "smoothing": 0.02}
_ACR = Recipe(
    "adversarial", "input-convex", _CONVEX, steps=300, batch=6, rate=0.01, gradient_penalty=5
)
_NN = Recipe(
    "supervised",
    "unet",
    {"widths": [16, 32], "residual": False},
    4000,
    6,
    40,
    2e-3,
    start="data",
    rim=4,
    settled=0.5,
)
_NETWORKS = {
    "nn": _NN,
    "renn": replace(_NN, teacher="tikhonov"),
    "stnn": replace(_NN, stabilizer="cgls:2"),
    "strenn": replace(_NN, teacher="tikhonov", stabilizer="cgls:2"),
}


def _adaptive(stream: str, steps: int, rate: float = 0.03, **sizes: Any) -> Recipe:
    sizes |= {"features": FEATURES if stream == "photo" else GRAY_FEATURES}
    return Recipe("adaptive", "ridge", sizes, steps, batch=3, rate=rate, stream=stream)


_SHIPPED = {
    "ridge-photo": _adaptive("photo", 6000, count=32, size=5, levels=3, sharpest=60),
    "ridge-ct": _adaptive("ct", 1200, 0.009, count=28, size=9, sharpest=36),
    "ridge-volume": replace(
        _adaptive("volume", 2400, 0.06, count=20, size=3, levels=3, sharpest=16, rank=3), batch=1
    ),
    "ridge-ct-volume": replace(
        _adaptive("ct-volume", 1400, 0.04, count=20, size=3, sharpest=24, rank=3), batch=1
    ),
    "sharp-photo": _adaptive("photo", 3500, count=48, size=5, levels=3, sharpest=12, convex=False),
    "sharp-ct": _adaptive("ct", 1800, count=32, size=9, sharpest=12, convex=False),
    "guide": Recipe("guide", "guide", {}, 32_000, 24, 64, 0.004),
}
_CPU = (
    _NETWORKS
    | _SHIPPED
    | {
        "certified": Recipe("supervised", "certified", {}, 1200, 3, 64, 0.01, rim=5),
        "ridge": Recipe("bilevel", "ridge", {"count": 32, "size": 5}, steps=2000),
        "acr-sc": replace(_ACR, source_penalty=0.3),
        "acr": replace(_ACR, sizes=_CONVEX | {"filters": 8}),
        "ar": replace(
            _ACR,
            architecture="critic",
            sizes={"width": 4, "size": None},
            steps=1000,
            patch=64,
            rate=1e-3,
        ),
        "ridge-sc": replace(_ACR, architecture="ridge", sizes={}, rate=0.03, source_penalty=0.3),
        "unet": Recipe(
            "supervised", "unet", {"widths": [16, 32, 64]}, patch=64, steps=1200, batch=4, rate=3e-3
        ),
        "lpd": Recipe(
            "supervised", "lpd", {"iterations": 4, "channels": 8, "size": 3}, 200, 1, None, 5e-3
        ),
    }
)

# Ten epochs of 2,250 slices in batches of four.
_PAPER_SIZES: dict[str, dict[str, Any]] = {
    "acr-sc": {},
    "acr": {"filters": 320},
    "ar": {},
    "unet": {},
    "lpd": {},
}
_PAPER = {
    name: replace(_CPU[name], sizes=sizes, steps=5625, batch=4, patch=None, rate=1e-4)
    for name, sizes in _PAPER_SIZES.items()
}


# Fifty epochs of 2,503 patches in batches of eight.
_PAPER_UNET = {"widths": [64, 128, 256, 512, 1024], "residual": False}
_PAPER |= {
    name: replace(
        plan, sizes=_PAPER_UNET, steps=15_644, batch=8, patch=256, rate=1e-4, rim=0, settled=0
    )
    for name, plan in _NETWORKS.items()
}
_PAPER["certified"] = replace(_CPU["certified"], sizes={"iterations": 16}, steps=15_644, batch=16)


def check_preset(preset: str) -> str:
    if preset not in PRESETS:
        raise InputError(f"the preset is one of {', '.join(PRESETS)}, not {preset!r}")
    return preset


def recipe(method: str, preset: str) -> Recipe:
    if method not in _CPU:
        raise InputError(f"the method to train is one of {', '.join(_CPU)}, not {method!r}")
    check_preset(preset)
    if preset == "quick":
        return replace(_CPU[method], steps=10, batch=2)
    return (_CPU | _PAPER if preset == "paper" else _CPU)[method]
