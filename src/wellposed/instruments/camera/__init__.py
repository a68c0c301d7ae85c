"""Cameras: pictures that are noisy, and may be blurred."""

from wellposed.instruments.camera.camera import Camera

__all__ = ["Camera"]
