"""Samples that are stored as image files."""

import struct
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from npuc.data.camera import fitted
from npuc.data.frames import pack
from npuc.data.picture import Picture
from npuc.data.placement import Placement
from npuc.data.preprocess import Preprocess
from npuc.data.samples import Sample, SampleReader
from npuc.data.spec import InputSpec, convert
from npuc.errors import InputError
from npuc.files import open_file, read_file
from npuc.ir import Shape
from npuc.ir.frame import Box, Frame
from npuc.limits import MAX_PIXELS, require_within

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_DECODING_ERRORS = (
    *(OSError, ValueError, SyntaxError, Image.DecompressionBombError),
    # Pillow lets these escape when it counts the pages of a damaged file.
    *(EOFError, LookupError, TypeError, struct.error),
)


class _Fitted(NamedTuple):
    """An image on its way to the model's size, and where the file's own picture lies in it."""

    image: Image.Image
    placement: Placement = Placement()

    @property
    def size(self) -> Shape:
        return self.image.height, self.image.width

    def resized(self, size: Shape, resample: Image.Resampling) -> "_Fitted":
        return _Fitted(_resize(self.image, size, resample), self.placement)

    def cropped(self, size: Shape, path: Path) -> "_Fitted":
        (height, width), (rows, columns) = size, self.size
        if height > rows or width > columns:
            raise InputError(
                f"The image {path} is {_show(self.size)} when cropped, which is too small "
                f"for a crop of {_show(size)}. Change preprocess.resize or preprocess.crop."
            )
        top, left = (rows - height) // 2, (columns - width) // 2
        crop = Placement.within(Box(top, left, height, width), columns, rows).inverse
        return _Fitted(self.image.crop((left, top, left + width, top + height)), self.placement.then(crop))

    def pasted(self, top: int, left: int, size: Shape, fill: Sequence[float] = (0,)) -> "_Fitted":
        whole = Image.new(
            self.image.mode, (size[1], size[0]), tuple(map(int, [*fill] * 3))[: len(self.image.mode)]
        )
        whole.paste(self.image, (left, top))
        return _Fitted(whole, self.placement.then(Placement.within(Box(top, left, *self.size), *whole.size)))


class _ImageFiles(SampleReader):
    def __init__(self, files: Sequence[Path], mode: str) -> None:
        self._files, self._mode = files, mode

    def file(self, position: int) -> Path:
        return self._files[position]

    def image_size(self, position: int) -> tuple[int, int]:
        return decode_image(self._files[position], self._mode).size

    def placement(self, position: int) -> Placement:
        return self._fitted(position).placement

    def _fitted(self, position: int) -> _Fitted:
        return self._fit(_Fitted(decode_image(self._files[position], self._mode)), self._files[position])

    @abstractmethod
    def _fit(self, image: _Fitted, path: Path) -> _Fitted: ...


class ImageSource(_ImageFiles):
    """Checks the settings against the model at once, and decodes each image when it is asked for."""

    def __init__(self, files: Sequence[Path], spec: InputSpec, preprocess: Preprocess) -> None:
        self._spec = spec
        self._preprocess = preprocess
        self._picture = Picture.of(spec, preprocess, "preprocess")
        self._size = self._picture.size
        _check_sizes(self._size, preprocess)
        if len(preprocess.fill) > self._picture.channels:
            raise InputError(f"The input '{spec.name}' is greyscale, so preprocess.fill takes one value.")
        super().__init__(files, "RGB" if self._picture.channels == 3 else "L")

    def read(self, positions: Iterable[int]) -> Iterator[Sample]:
        for position in positions:
            pixels = np.atleast_3d(np.asarray(self._fitted(position).image))
            values = self._picture.tensor(self._picture.in_order(pixels))
            yield {self._spec.name: convert(values, self._spec, f"The image {self._files[position]}")}

    def content(self, positions: Iterable[int]) -> Iterator[bytes]:
        """The files' own bytes, which are far quicker to read than to decode."""
        yield f"{self._spec} {self._preprocess.model_dump_json()}".encode()
        for position in positions:
            yield read_file(self._files[position], "image")

    def _fit(self, image: _Fitted, path: Path) -> _Fitted:
        """Crops and resizes. The step that gives the model's size comes last."""
        resize, crop = self._preprocess.resize, _as_pair(self._preprocess.crop)
        resample = Image.Resampling[self._preprocess.interpolation.upper()]
        if self._preprocess.fit == "letterbox":
            return self._letterboxed(image, resample)
        if crop == self._size:
            return (image.resized(resize, resample) if resize else image).cropped(self._size, path)
        image = (image.cropped(crop, path) if crop else image).resized(resize or self._size, resample)
        if image.size != self._size:
            raise InputError(
                f"The image {path} is {_show(image.size)} after resizing, but the model "
                f"takes {_show(self._size)}. Set preprocess.crop or preprocess.resize to {_show(self._size)}."
            )
        return image

    def _letterboxed(self, image: _Fitted, resample: Image.Resampling) -> _Fitted:
        """As an input stage would place it."""
        whole = range(image.size[0]), range(image.size[1])
        rows, columns = (x.target for x in fitted("letterbox", self._preprocess.anchor, whole, self._size))
        fill = self._picture.in_order(np.array(self._preprocess.fill)).tolist()
        return image.resized((len(rows), len(columns)), resample).pasted(
            rows[0], columns[0], self._size, fill
        )


class FrameImageSource(_ImageFiles):
    """Images as the frames that a camera would give."""

    def __init__(self, files: Sequence[Path], name: str, frame: Frame) -> None:
        super().__init__(files, "L" if frame.format == "grey" else "RGB")
        self._name, self._frame = name, frame

    def read(self, positions: Iterable[int]) -> Iterator[Sample]:
        for position in positions:
            yield {self._name: pack(np.asarray(self._fitted(position).image), self._frame)}

    def _fit(self, image: _Fitted, path: Path) -> _Fitted:
        """One of another size is scaled and cut to fill the part of the frame that the stages use."""
        box, size = self._frame.source_box, (self._frame.height, self._frame.width)
        if image.size == size:
            return image
        filling = ImageOps.fit(image.image, (box.width, box.height), Image.Resampling.BILINEAR)
        zooms = box.width / image.image.width, box.height / image.image.height
        across, down = (max(zooms) / zoom for zoom in zooms)
        cut = Placement((across, down), ((1 - across) / 2, (1 - down) / 2))
        return _Fitted(filling, cut).pasted(box.top, box.left, size)


def _check_sizes(size: Shape, preprocess: Preprocess) -> None:
    resize = preprocess.resize
    if resize and _as_pair(preprocess.crop) != size and resize not in (size, (min(size),)):
        raise InputError(
            f"The model takes images of {_show(size)}, but preprocess.resize is {_show(resize)}. "
            f"Set preprocess.crop or preprocess.resize to {_show(size)}."
        )


def decode_image(path: Path, mode: str) -> Image.Image:
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return _to_8_bits(image, path).convert(mode)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Reads only the header, and explains any failure to read more."""
    with open_file(path, "image") as file:
        try:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                image = Image.open(file, formats=_FORMATS)
            require_within(
                image.width * image.height, MAX_PIXELS, f"The image {path}", "pixels", "Shrink it."
            )
            yield image
        except UnidentifiedImageError:
            raise InputError(f"{path} is not an image that npuc can read.") from None
        except _DECODING_ERRORS as error:
            raise InputError(f"Cannot decode the image {path}: {str(error).rstrip('.')}.") from error


def _to_8_bits(image: Image.Image, path: Path) -> Image.Image:
    """Pillow would clip deeper greyscale images at 255 instead of scaling them."""
    if image.mode == "P":
        return image.convert("RGBA")  # Pillow warns if a palette's transparency is dropped in one step
    if not image.mode.startswith(("I", "F")):
        return image
    pixels = np.asarray(image)
    if image.mode == "F" or pixels.min() < 0 or pixels.max() > 0xFFFF:
        raise InputError(
            f"The image {path} has 32-bit pixels, whose range is unknown. Give them as an array."
        )
    return Image.fromarray((pixels >> 8).astype(np.uint8))


def _resize(image: Image.Image, size: Shape, resample: Image.Resampling) -> Image.Image:
    if len(size) == 1:
        short = min(image.size)
        size = (image.height * size[0] // short, image.width * size[0] // short)
    what = f"Once resized, an image of {_show((image.height, image.width))}"
    require_within(size[0] * size[1], MAX_PIXELS, what, "pixels", "Crop it, or change preprocess.resize.")
    return image.resize((size[1], size[0]), resample)


def _as_pair(size: Shape | None) -> Shape | None:
    return size and (size[0], size[-1])


def _show(size: Shape) -> str:
    return "x".join(map(str, size))
