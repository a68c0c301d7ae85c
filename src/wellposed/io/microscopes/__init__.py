"""The files of microscopes' makers, each through its library in the extra `formats`."""

import weakref
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from wellposed.errors import InputError
from wellposed.io.files import chosen_series, suffix_of
from wellposed.io.image import Image
from wellposed.io.microscopes import deltavision, leica, nikon, zeiss
from wellposed.io.microscopes.series import as_image

FORMATS = {
    ".czi": ("czifile", zeiss.series_in),
    ".nd2": ("nd2", nikon.series_in),
    ".lif": ("liffile", leica.series_in),
    **dict.fromkeys((".dv", ".r3d"), ("mrc", deltavision.series_in)),
}


def read(path: Path, name: str | None = None) -> Image:
    library, series_in = FORMATS[suffix_of(path)]
    if find_spec(library) is None:
        raise InputError(
            f"{path} needs {library}: install the extra, as in pip install '.[formats]'"
        )
    with ExitStack() as opened:
        try:
            series = series_in(path, opened)
        except InputError, MemoryError, PermissionError:
            raise
        except Exception as error:  # whose text is about the format's insides
            raise InputError(
                f"{library} cannot read {path}: it is damaged, truncated, or of another format"
            ) from error
        names, kinds = [each.name for each in series], [each.kind for each in series]
        image = as_image(path, [series[k] for k in chosen_series(path, names, kinds, name)])
        weakref.finalize(image.values.read, opened.pop_all().close)
    return image
