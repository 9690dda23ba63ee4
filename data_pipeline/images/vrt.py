"""Virtual rasters. GDAL's format can name any address and run code, so only what is known to do neither is let by."""

from pathlib import Path
from xml.etree import ElementTree

from data_pipeline.errors import InputError
from data_pipeline.images.georeference import parse_crs
from data_pipeline.images.pictures import unreadable
from data_pipeline.images.sidecars import unknown_crs

# GDAL tells neither letter cases nor elements from attributes apart, so the names below stand for all of these.
_FILES = {"sourcefilename", "sourcedataset"}
_COORDINATE_SYSTEMS = {"srs", "sourcesrs", "targetsrs", "projection"}
_DROPPED = {"overview", "overviewlist", "histograms", "gdalrasterattributetable", "openoptions", "categorynames"}
_PLAIN = set(
    """
    vrtdataset rasterxsize rasterysize subclass dataaxistosrsaxismapping coordinateepoch geotransform metadata mdi key
    gcplist gcp id info pixel line x y z gcpz description vrtrasterband datatype band blockxsize blockysize maskband
    colorinterp colortable entry c1 c2 c3 c4 nodatavalue hidenodatavalue unittype offset scale name
    simplesource complexsource averagedsource nodatafrommasksource kernelfilteredsource resampling relativetovrt shared
    sourceband sourceproperties srcrect dstrect xoff yoff xsize ysize nodata usemaskband scaleoffset scaleratio lut
    colortablecomponent exponent srcmin srcmax dstmin dstmax clip kernel normalized size coefs maskvaluethreshold
    remappedvalue gdalwarpoptions warpmemorylimit resamplealg workingdatatype option transformer approxtransformer
    maxerror basetransformer genimgprojtransformer srcgeotransform srcinvgeotransform dstgeotransform dstinvgeotransform
    reprojecttransformer reprojectiontransformer options srcgcptransformer gcptransformer srctpstransformer
    tpstransformer order reversed refine minimumgcps tolerance bandlist bandmapping src dst srcnodatareal srcnodataimag
    dstnodatareal dstnodataimag srcalphaband dstalphaband cutline cutlineblenddist srcovrlevel
    """.split()  # noqa: SIM905
)
_SUBCLASSES = {"vrtsourcedrasterband", "vrtwarpeddataset", "vrtwarpedrasterband"}


def read_vrt(path: Path) -> tuple[ElementTree.Element, dict[ElementTree.Element, Path]]:
    """The checked document of a mosaic, a stack or a warp, and the local file that each of its sources names."""
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except ElementTree.ParseError as error:
        raise unreadable(path, error) from error
    sources = {}
    waiting = [root]
    while waiting:
        element = waiting.pop()
        element[:] = [child for child in element if not _is_dropped(child)]
        waiting += element
        tag = element.tag.lower()
        if tag in _FILES and not len(element):
            sources[element] = _source(path, element)
        else:
            element.text = _checked(path, element.tag, element.text or "")
        element.tail = None
        element.attrib = {name: _checked(path, name, value) for name, value in element.items()}
    return root, sources


def _is_dropped(element: ElementTree.Element) -> bool:
    """Whether it bears neither on the pixels at full size nor on their place."""
    tag = element.tag.lower()
    return tag in _DROPPED or (tag == "metadata" and any(element.attrib.values()))


def _checked(path: Path, name: str, value: str) -> str:
    if name.lower() in _COORDINATE_SYSTEMS:
        try:
            return value.strip() and parse_crs(value).to_wkt(version="WKT2_2019")
        except ValueError:
            raise unknown_crs(path, value) from None
    is_subclass = name.lower() == "subclass"
    if name.lower() not in _PLAIN or (is_subclass and value.lower() not in _SUBCLASSES):
        raise InputError(
            f"{path}: this VRT uses {(value if is_subclass else name)[:80]}, which is not read. "
            "Save it as a GeoTIFF with gdal_translate."
        )
    return value


def _source(path: Path, element: ElementTree.Element) -> Path:
    text = (element.text or "").strip()
    is_relative = any(name.lower() == "relativetovrt" and value.strip() != "0" for name, value in element.items())
    source = path.resolve().parent / text if is_relative else Path(text)
    if not source.is_file():
        raise InputError(
            f"{path}: its source {text[:200]} is not a file on this machine, and nothing is fetched. "
            "Put a copy here, and correct the path."
        )
    return source
