"""Where an image's pixels lie on the Earth. rasterio is imported only once there is a coordinate system."""

import ctypes
import functools
import re
from typing import Any, NamedTuple

import numpy as np

_AUTHORITY = re.compile(r"(?:.*[:/])?(EPSG|ESRI|OGC)[:/](?:[\d.]*[:/])?(\w+)", re.IGNORECASE)
_AFFINE_ERROR = 0.01  # pixels: control points that an affine grid fits so well are one
_MOST_CONTROL_POINTS = 1000  # a spline's cost is cubic in their number
_INVERSE_STEPS = 4


class Spline:
    """The thin-plate spline through ground control points, from `pixels` [N, 2] to `places` [N, 2]."""

    def __init__(self, pixels: np.ndarray, places: np.ndarray):
        self.pixels, self.places = pixels, places
        self._to_flat = np.linalg.inv(_fit_affine(pixels, places))
        self._forward = _ThinPlate(pixels, places)

    def to_crs(self, pixels: np.ndarray) -> np.ndarray:
        return self._forward(pixels)

    def to_pixels(self, places: np.ndarray) -> np.ndarray:
        """The inverse of `to_crs`: the spline that runs the other way, corrected until the two agree."""
        # In the frame of the best affine grid, where distances along both axes compare as they do on the image.
        backward = _ThinPlate(_apply(self._to_flat, self.places), self.pixels)
        pixels = first = backward(_apply(self._to_flat, places))
        for _ in range(_INVERSE_STEPS):
            pixels = pixels + first - backward(_apply(self._to_flat, self._forward(pixels)))
        return pixels


class _ThinPlate:
    """The smoothest function that has `values` [N, 2] at `points` [N, 2]. The light install has no SciPy for this."""

    def __init__(self, points: np.ndarray, values: np.ndarray):
        self._points, self._size, self._level = points, np.ptp(points, axis=0).max(), values.mean(axis=0)
        rows = self._terms(points)
        system = np.vstack([rows, np.pad(rows[:, -3:].T, ((0, 0), (0, 3)))])
        self._weights = np.linalg.solve(system, np.pad(values - self._level, ((0, 3), (0, 0))))

    def __call__(self, at: np.ndarray) -> np.ndarray:
        parts = np.array_split(at, len(at) // 256 + 1)
        return self._level + np.concatenate([self._terms(part) @ self._weights for part in parts])

    def _terms(self, at: np.ndarray) -> np.ndarray:
        """[M, 2] -> [M, N + 3]: r² log r² from each point, and then the affine terms."""
        x, y = ((at[:, axis, None] - self._points[:, axis]) / self._size for axis in (0, 1))
        squares = x**2 + y**2
        return np.column_stack([squares * np.log(np.where(squares, squares, 1)), x[:, 0], y[:, 0], np.ones(len(at))])


class Georeference(NamedTuple):
    """Where an image lies on the Earth."""

    transform: Any  # from pixels to the coordinates of `crs`: an affine.Affine, or a Spline if none fits
    crs: Any  # rasterio.crs.CRS

    def to_crs(self, pixels: np.ndarray) -> np.ndarray:
        """Pixel positions [N, 2] -> coordinates [N, 2] in `crs`."""
        if isinstance(self.transform, Spline):
            return self.transform.to_crs(pixels)
        return _apply(np.reshape(self.transform[:6], (2, 3)), pixels)

    def to_pixels(self, places: np.ndarray) -> np.ndarray:
        """Coordinates [N, 2] in `crs` -> pixel positions [N, 2]."""
        if isinstance(self.transform, Spline):
            return self.transform.to_pixels(_near(places, self.transform.places[0], self.crs))
        return _apply(np.reshape((~self.transform)[:6], (2, 3)), places)

    def after(self, matrix: np.ndarray) -> "Georeference":
        """The georeference of another arrangement of the pixels, whose positions `matrix` [3, 3] maps to these."""
        from rasterio import Affine

        if isinstance(self.transform, Spline):
            pixels = _apply(np.linalg.inv(matrix), self.transform.pixels)
            return Georeference(Spline(pixels, self.transform.places), self.crs)
        return Georeference(Affine(*(np.reshape(self.transform[:6], (2, 3)) @ matrix).ravel().tolist()), self.crs)

    def pixel_size(self, width: int, height: int) -> tuple[float, float] | None:
        """The metres on the ground of a step along x and along y, at the image's centre. None if it is on no ground."""
        from rasterio import Env, warp
        from rasterio._err import CPLE_BaseError
        from rasterio.errors import CRSError

        keep_proj_offline()
        reach = max(1.0, min(width, height) / 8)
        places = self.to_crs(np.array([[-1, 0], [1, 0], [0, -1], [0, 1]]) * reach + (width / 2, height / 2))
        try:
            with Env():
                if self.crs.is_geographic or self.crs.is_projected:  # whose own unit and distortion must not enter
                    places = np.column_stack(warp.transform(self.crs, "EPSG:4978", *places.T, np.zeros(4)))
                elif self.crs.units_factor[0] != "unknown":  # the grid of a site
                    places = places * self.crs.units_factor[1]
                else:
                    return None
        except (CPLE_BaseError, CRSError):
            return None
        if not np.isfinite(places).all():
            return None
        across, down = (np.linalg.norm(places[1::2] - places[::2], axis=1) / (2 * reach)).tolist()
        return (across, down) if min(across, down) > 0 else None


def from_control_points(pixels: np.ndarray, places: np.ndarray, crs: Any) -> Georeference | None:
    """The georeference that takes `pixels` [N, 2] to `places` [N, 2]. None if they do not span an area."""
    from rasterio import Affine

    usable = np.flatnonzero(np.isfinite(pixels).all(axis=1) & np.isfinite(places).all(axis=1))
    for points in (pixels, places):
        usable = usable[np.unique(points[usable], axis=0, return_index=True)[1]]
    usable = np.random.default_rng(0).permutation(usable)[:_MOST_CONTROL_POINTS]
    pixels, places = pixels[usable], places[usable]
    places = _near(places, places[:1], crs)
    if len(usable) < 3 or any(np.linalg.matrix_rank(points - points[0], rtol=1e-6) < 2 for points in (pixels, places)):
        return None
    grid = Georeference(Affine(*_fit_affine(pixels, places)[:2].ravel().tolist()), crs)
    if grid.transform.is_degenerate:
        return None
    fits = np.abs(grid.to_pixels(places) - pixels).max() < _AFFINE_ERROR
    return grid if fits else Georeference(Spline(pixels, places), crs)


def parse_crs(text: str) -> Any:
    """The CRS that a code, an OGC name, WKT or a PROJ string gives. Other text raises a ValueError.

    Given any text, GDAL would take it for a file or an address to fetch.
    """
    from rasterio import CRS, Env

    keep_proj_offline()
    text = text.strip()
    with Env():
        if len(text) < 200 and (code := _AUTHORITY.fullmatch(text)):
            return CRS.from_user_input(f"{code[1]}:{code[2]}".upper())
        return CRS.from_proj4(text) if text.startswith("+") else CRS.from_wkt(text)


@functools.cache
def keep_proj_offline() -> None:
    """Where PROJ_NETWORK is on, as conda sets it, PROJ would fetch any grid that a file's CRS needs or names."""
    from rasterio import _base

    ctypes.CDLL(_base.__file__).OSRSetPROJEnableNetwork(0)  # of the GDAL that rasterio is linked with


def _near(places: np.ndarray, reference: np.ndarray, crs: Any) -> np.ndarray:
    """Moves longitudes by whole turns to the reference's side of the antimeridian."""
    return places - np.round((places - reference) / 360) * (360, 0) if crs.is_geographic else places


def _fit_affine(pixels: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The matrix [3, 3] that takes `pixels` [N, 2] nearest to `places` [N, 2]."""
    linear = np.linalg.lstsq(pixels - pixels.mean(axis=0), places - places.mean(axis=0))[0].T
    return np.vstack([np.column_stack([linear, places.mean(axis=0) - linear @ pixels.mean(axis=0)]), (0, 0, 1)])


def _apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:2, :2].T + matrix[:2, 2]
