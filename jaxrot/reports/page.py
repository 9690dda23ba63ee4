"""Self-contained HTML pages. Whatever is put into a template is escaped, so users' names stay text."""

import base64
import functools
import io
from typing import Any

import jinja2
from markupsafe import Markup
from PIL import Image


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("jaxrot.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **values: Any) -> Markup:
    """Fills a file in templates/. A whole page extends `page.html`, which takes a `title` and has a `body` block."""
    return Markup(_environment().get_template(template).render(values))


def data_uri(picture: Image.Image) -> str:
    """A picture as the `src` of an `<img>`."""
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=82, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
