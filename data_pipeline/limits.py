"""How much input is accepted. Each limit is well above real use; docs/data.md lists them."""

LABEL_FILE_BYTES = 64 * 2**20
CATALOGUE_BYTES = 2**30  # a file that labels many images, and a GeoPackage or a Shapefile
OBJECTS_PER_SCENE = 200_000
CLASSES = 5_000
CLASS_NAME_LETTERS = 1_000
COORDINATE = 1e7  # pixels, either side of the origin
PIXELS_AT_ONCE = 2**27  # in one window, or in one block of a file
PIXELS_PER_SCENE = 2**36  # 262,144 pixels square
