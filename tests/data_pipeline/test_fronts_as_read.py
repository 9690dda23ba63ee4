"""With `data.heading`, a label's first edge is its front however it was written, or else plainly is none."""

import numpy as np
import pytest
import shapely
from PIL import Image

from data_pipeline.dataset import open_dataset
from data_pipeline.dataset.generated import KINDS, generate_dataset
from data_pipeline.labels.headings import classes_with_headings, face_all_ways
from data_pipeline.labels.options import LabelOptions


@pytest.fixture
def read(tmp_path):
    def read(name, text, heading=True):
        for folder in ("images", "labels"):
            (tmp_path / "train" / folder).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (99, 99)).save(tmp_path / "train/images/a.png")
        (tmp_path / "train/labels" / name).write_text(text)
        return open_dataset(tmp_path, ["train"], (), LabelOptions(heading=heading)).splits["train"][0].objects.quads

    return read


def test_the_front_survives_either_winding_and_the_repair_of_a_crossed_box(read):
    box = np.array([[10, 10], [50, 20], [46, 36], [6, 26]])
    written = [np.roll(box, k, 0)[order] for k in range(4) for order in ([0, 1, 2, 3], [1, 0, 3, 2], [0, 1, 3, 2])]
    text = "".join(f"{' '.join(map(str, quad.flat))} ship 0\n" for quad in written)
    quads = read("a.txt", text)
    assert shapely.is_valid(shapely.polygons(quads)).all()
    np.testing.assert_array_equal(quads[:, :2].sum(1), np.array(written)[:, :2].sum(1))
    # Runs without headings have recorded such labels in this order, and must find them unchanged.
    np.testing.assert_array_equal(read("a.txt", text, heading=False)[2::3], [box] * 4)


def test_hrscs_ships_face_their_marked_bows(read):
    box = "<mbox_cx>50</mbox_cx><mbox_cy>50</mbox_cy><mbox_w>60</mbox_w><mbox_h>10</mbox_h><mbox_ang>0</mbox_ang>"
    ships = "".join(
        f"<HRSC_Object>{box}<header_x>{x}</header_x><header_y>52</header_y></HRSC_Object>" for x in (21, 78)
    )
    quads = read("a.xml", f"<HRSC_Image>{ships}</HRSC_Image>")
    np.testing.assert_allclose(quads[:, :2].mean(1), [(20, 50), (80, 50)])


def test_outlines_do_not_pass_for_headings(read):
    outlines = np.random.default_rng(0).uniform(5, 90, (40, 7, 2))
    points = ["".join(f"<point>{x},{y}</point>" for x, y in outline) for outline in outlines]
    objects = "".join(f"<object><name>ship</name><polygon>{each}</polygon></object>" for each in points)
    assert not face_all_ways(read("a.xml", f"<annotation>{objects}</annotation>"))


def test_generated_trucks_are_labelled_from_their_cabs(tmp_path):
    generate_dataset(tmp_path / "data", 5, heading=True)
    scenes = open_dataset(tmp_path / "data", ["train"]).splits["train"]
    assert classes_with_headings([scene.objects for scene in scenes], KINDS) == ("boat", "truck")
    pixels, objects = np.asarray(Image.open(scenes[0].image)), scenes[0].objects
    for quad in objects.quads[np.array(objects.names) == "truck"]:
        ahead = 0.525 * (quad[:2].mean(0) - quad.mean(0))  # A dark band parts the cab from the rest.
        cab, back = (pixels[*(quad.mean(0) + sign * ahead).astype(int)[::-1], 0] for sign in (1, -1))
        assert cab < 180 < back
