"""No input file may cause a connection. Every address here is that of a server of the test's own, on loopback."""

import os
import struct
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import rasterio
from PIL import Image

from data_pipeline.errors import InputError
from data_pipeline.images import open_image
from data_pipeline.scene import image_facts
from tests.data_pipeline import writers as w

VALUES = w.noise(16, 16).transpose(2, 0, 1)
# In a process of its own, as GDAL may hold the interpreter's lock while it waits for an answer.
SERVER = """
import socket, sys
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as connection:
        with open(sys.argv[1], "a") as log:
            log.write("connection\\n")
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 404 Not Found\\r\\nContent-Length: 0\\r\\n\\r\\n")
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Its address, and a function that counts the connections that it has had."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    log = w.put(tmp_path / "log", "")
    with subprocess.Popen([sys.executable, "-S", "-c", SERVER, log], stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}", lambda: len(log.read_text().split())
        process.kill()


def virtual(source, side=16, band="", inside="", attributes=""):
    """A source of 16 pixels a side is shrunk to `side`, which makes GDAL look for its overviews."""
    return (
        f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">{inside}'
        '<Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
        f'<VRTRasterBand dataType="Byte" band="1"{attributes}>{band}<ComplexSource><UseMaskBand>true</UseMaskBand>'
        f'<SourceFilename>{source}</SourceFilename><SrcRect xOff="0" yOff="0" xSize="16" ySize="16"/>'
        f'<DstRect xOff="0" yOff="0" xSize="{side}" ySize="{side}"/></ComplexSource></VRTRasterBand></VRTDataset>'
    )


def read(path):
    image_facts(path)
    with open_image(path) as image:
        return image.read(0, 0, 16, 16)[0]


def test_the_server_sees_what_gdal_does_when_left_alone(tmp_path, server):
    url, connections = server
    w.put(tmp_path / "a.tif.msk", virtual(f"/vsicurl/{url}/a"))
    with suppress(rasterio.RasterioIOError), rasterio.open(w.raster(tmp_path / "a.tif", VALUES)) as file:
        file.read_masks(1)
    assert connections() > 0


@pytest.mark.parametrize("through_vrt", [False, True])
@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_sidecars(tmp_path, server, suffix, through_vrt):
    url, connections = server
    remote = f"/vsicurl/{url}/a"
    overviews = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{remote}</MDI></Metadata>'
    cases = [
        (".msk", virtual(remote), r"\.msk: a mask must be a TIFF"),
        (".MSK", virtual(remote), r"\.MSK: a mask must be a TIFF"),
        (".ovr", virtual(remote, 8), None),
        (".aux", "EHFA_HEADER_TAG" + virtual(remote), None),
        (".prj", f"{url}/a", r"\.prj: 'http.* is not a coordinate system"),
        (".aux.xml", f"<PAMDataset><SRS>{url}/a</SRS></PAMDataset>", r"\.aux\.xml: 'http.*EPSG:32633"),
        (".aux.xml", f"<PAMDataset><SRS>{remote}</SRS></PAMDataset>", r"\.aux\.xml: '/vsicurl"),
        (".aux.xml", f'<PAMDataset><GCPList Projection="{url}/a"/></PAMDataset>', ".*"),
        (".aux.xml", f"<PAMDataset>{overviews}</PAMDataset>", "Remove OVERVIEW_FILE"),
    ]
    for number, (ending, text, error) in enumerate(cases):
        image = tmp_path / f"{number}.{suffix}"
        Image.fromarray(VALUES.transpose(1, 2, 0)).save(image)
        w.put(image.with_suffix(".wld"), "1 0 0 -1 0 0")
        w.put(tmp_path / f"{image.name}{ending}", text)
        path = w.put(tmp_path / f"mosaic{number}.vrt", virtual(image, 8)) if through_vrt else image
        if error == ".*" or (through_vrt and ending == ".prj"):
            with suppress(InputError):
                read(path)
        elif error:
            with pytest.raises(InputError, match=error):
                read(path)
        else:
            assert read(path).any()
        assert connections() == 0, text


def test_a_true_mask_has_no_sidecars_of_its_own(tmp_path, server):
    url, connections = server
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(w.raster(tmp_path / "a.tif", VALUES), "r+") as file:
        file.write_mask(np.eye(16, dtype=bool))
    for ending in ("ovr", "msk"):
        w.put(tmp_path / f"a.tif.msk.{ending}", virtual(f"/vsicurl/{url}/a", 8))
    read(w.put(tmp_path / "a.vrt", virtual(tmp_path / "a.tif", 8)))
    with open_image(tmp_path / "a.tif") as image:
        np.testing.assert_array_equal(image.read(0, 0, 16, 16)[1], np.eye(16))
    assert connections() == 0


def test_virtual_rasters(tmp_path, server):
    url, connections = server
    remote, local = f"/vsicurl/{url}/a", w.raster(tmp_path / "a.tif", VALUES)
    with rasterio.open(w.raster(tmp_path / "tagged.tif", VALUES), "r+") as file:
        file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=remote)
    service = f'<GDAL_WMS><Service name="TiledWMS"><ServerUrl>{url}/</ServerUrl></Service></GDAL_WMS>'
    (tmp_path / "link.tif").symlink_to(remote)
    sources = [remote, f"{url}/a", f"/vsicurl_streaming/{url}/a", f"/vsizip/{remote}", f"vrt://{remote}", f"WMS:{url}"]
    sources += [w.put(tmp_path / "inner.vrt", virtual(remote)), w.put(tmp_path / "service.tif", service)]
    sources += [tmp_path / "tagged.tif", tmp_path / "link.tif"]
    documents = [virtual(source, 8) for source in sources] + [
        virtual(local, inside=f"<SRS>{url}/a</SRS>"),
        virtual(local, inside=f'<GCPList Projection="{url}/a"/>'),
        virtual(local, band=f'<SimpleSource SourceFilename="{remote}"/>'),
        virtual(local, band=f"<SimpleSource><SOURCEFILENAME>{remote}</SOURCEFILENAME></SimpleSource>"),
        virtual(local, band="<PixelFunctionLanguage>Python</PixelFunctionLanguage>"),
        virtual(local, attributes=' subClass="VRTRawRasterBand"'),
    ]
    for number, document in enumerate(documents):
        with pytest.raises(InputError):
            read(w.put(tmp_path / f"{number}.vrt", document))
        assert connections() == 0, document
    overview = f"<Overview><SourceFilename>{remote}</SourceFilename></Overview>"
    inner = w.put(tmp_path / "overview.vrt", virtual(local, band=overview))
    assert read(w.put(tmp_path / "outer.vrt", virtual(inner, 8))).any() and connections() == 0


def test_a_jpeg_whose_comment_is_a_vrt_is_read_as_a_jpeg(tmp_path, server):
    url, connections = server
    Image.new("L", (16, 16), 90).save(path := tmp_path / "a.jpg")
    comment = virtual(f"/vsicurl/{url}/a").encode().ljust(0x301)
    w.put(path, b"\xff\xd8\xff\xfe" + struct.pack(">H", len(comment) + 2) + comment + path.read_bytes()[2:])
    assert (read(w.put(tmp_path / "a.vrt", virtual(path))) == 90).all() and connections() == 0


def test_a_grid_that_a_crs_names_is_not_fetched_where_proj_may_use_the_network(tmp_path, server):
    url, connections = server
    w.picture(tmp_path / "a.png")
    w.put(tmp_path / "a.pgw", "1 0 0 -1 500000 5000000")
    crs = w.put(tmp_path / "a.prj", f"+proj=utm +zone=33 +ellps=bessel +nadgrids={url}/grid.tif")
    settings = {"PROJ_NETWORK": "ON", "PROJ_NETWORK_ENDPOINT": url, "PROJ_USER_WRITABLE_DIRECTORY": str(tmp_path)}
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ours = "import pathlib, sys, data_pipeline.scene as s; s.image_facts(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", ours, tmp_path / "a.png"], env=environment, check=True)
    assert connections() == 0
    alone = "import sys, rasterio.warp as w; w.transform(sys.argv[1], 'EPSG:4326', [5e5], [5e6])"
    subprocess.run([sys.executable, "-c", alone, crs.read_text()], env=environment, capture_output=True)
    assert connections() > 0
