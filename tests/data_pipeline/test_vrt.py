import tempfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.vrt import WarpedVRT

from data_pipeline.errors import InputError
from data_pipeline.images import open_image, source_files, verify_image
from data_pipeline.scene import image_facts
from tests.data_pipeline import writers as w

PIXELS = w.noise(40, 60)


def mosaic(path, names):
    """Parts of 30 × 40 pixels, side by side."""

    def source(band, index, name):
        return (
            f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename><SourceBand>{band}</SourceBand>'
            '<SrcRect xOff="0" yOff="0" xSize="30" ySize="40"/>'
            f'<DstRect xOff="{30 * index}" yOff="0" xSize="30" ySize="40"/></SimpleSource>'
        )

    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">{"".join(source(band, *each) for each in enumerate(names))}'
        "</VRTRasterBand>\r\n"
        for band in (1, 2, 3)
    )
    place = f"<SRS>{w.UTM}</SRS><GeoTransform>{', '.join(map(str, w.GRID.to_gdal()))}</GeoTransform>"
    return w.put(path, f'\ufeff<VRTDataset rasterXSize="60" rasterYSize="40">{place}{bands}</VRTDataset>')


@pytest.fixture
def path(tmp_path):
    w.raster(tmp_path / "parts/left é.tif", PIXELS[:, :30].transpose(2, 0, 1))
    Image.fromarray(PIXELS[:, 30:]).save(tmp_path / "parts/right?.png")
    return mosaic(tmp_path / "a.vrt", ["parts/left é.tif", "parts/right?.png"])


def test_a_mosaic_is_its_parts_and_leaves_no_file(path, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    (link := tmp_path / "parts/link.vrt").symlink_to(path)
    for name in (path, link):
        with open_image(name) as image:
            np.testing.assert_array_equal(image.read(0, 0, 60, 40)[0], PIXELS)
            assert image.georeference == (w.GRID, rasterio.CRS.from_string(w.UTM))
    assert not list(scratch.iterdir())
    assert {file.name for file in source_files(path)} == {"a.vrt", "left é.tif", "right?.png"}


@pytest.mark.parametrize("crs", [None, "EPSG:4326"])
def test_what_gdal_writes_is_read_as_gdal_reads_it(tmp_path, crs):
    with rasterio.open(w.raster(tmp_path / "a.tif", PIXELS.transpose(2, 0, 1), nodata=0)) as file:
        rasterio.shutil.copy(WarpedVRT(file, crs=crs) if crs else file, tmp_path / "a.vrt", driver="VRT")
    with rasterio.open(tmp_path / "a.vrt") as file, open_image(tmp_path / "a.vrt") as image:
        pixels, has_data = image.read(0, 0, image.width, image.height)
        np.testing.assert_array_equal(pixels.transpose(2, 0, 1), file.read())
        np.testing.assert_array_equal(has_data, file.dataset_mask() > 0)
        assert image.georeference == (file.transform, file.crs)


def test_near_infrared_that_a_mosaic_takes_for_its_sources_mask_hides_nothing(tmp_path):
    infrared = np.where(np.arange(60) < 20, 0, PIXELS[..., 0]).astype(np.uint8)
    w.raster(tmp_path / "a.tif", np.dstack([PIXELS, infrared]).transpose(2, 0, 1))
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}"><ColorInterp>{role}</ColorInterp><ComplexSource>'
        f'<SourceFilename relativeToVRT="1">a.tif</SourceFilename><SourceBand>{band}</SourceBand>'
        "<UseMaskBand>true</UseMaskBand></ComplexSource></VRTRasterBand>"
        for band, role in enumerate(("Red", "Green", "Blue", "Alpha"), 1)
    )
    path = w.put(tmp_path / "a.vrt", f'<VRTDataset rasterXSize="60" rasterYSize="40">{bands}</VRTDataset>')
    with open_image(path) as image:
        pixels, has_data = image.read(0, 0, 60, 40)
    assert has_data is None and (pixels == PIXELS).all()


def test_a_changed_source_changes_the_fingerprint(path, tmp_path):
    before = image_facts(path).sha256
    w.picture(tmp_path / "parts/right?.png", 30, 40)
    assert image_facts(path).sha256 != before


def test_faults_name_the_source(path, tmp_path):
    source = tmp_path / "parts/left é.tif"
    w.put(source, source.read_bytes()[:900])
    with pytest.raises(InputError, match=r"a\.vrt: cannot read this image \(.*left é\.tif"):
        verify_image(path)
    source.unlink()
    with pytest.raises(InputError, match=r"its source parts/left é\.tif is not a file"):
        verify_image(path)
    with pytest.raises(InputError, match="among its own sources"):
        image_facts(mosaic(path, ["a.vrt"]))
