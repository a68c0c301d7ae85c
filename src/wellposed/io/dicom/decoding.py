"""A plugin by which pydicom decodes lossless JPEG, JPEG-LS and 12-bit JPEG with imagecodecs."""

from functools import cache
from typing import Any

from pydicom import uid
from pydicom.pixels import get_decoder

CODECS = {
    uid.JPEGExtended12Bit: "jpeg8",
    uid.JPEGLossless: "jpeg8",
    uid.JPEGLosslessSV1: "jpeg8",
    uid.JPEGLSLossless: "jpegls",
    uid.JPEGLSNearLossless: "jpegls",
    uid.HTJ2KLossless: "jpeg2k",
    uid.HTJ2KLosslessRPCL: "jpeg2k",
    uid.HTJ2K: "jpeg2k",
    uid.JPEG2000Lossless: "jpeg2k",
    uid.JPEG2000: "jpeg2k",
}


@cache
def register() -> None:
    for syntax in CODECS:
        get_decoder(syntax).add_plugin("wellposed", (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    return syntax in CODECS


def decode_frame(encoded: bytes, runner: Any) -> bytearray:
    """The samples as they were stored: pydicom converts the colors itself."""
    import imagecodecs

    codec = CODECS[runner.transfer_syntax]
    is_color = runner.samples_per_pixel == 3
    options = {"colorspace": "RGB", "outcolorspace": "RGB"} if codec == "jpeg8" and is_color else {}
    samples = getattr(imagecodecs, f"{codec}_decode")(encoded, **options)
    if is_color:
        runner.set_option("planar_configuration", int(samples.shape[-1] != 3))
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # which JPEG 2000 undoes
        runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("bits_allocated", 8 * samples.itemsize)
    return bytearray(samples.tobytes())
