"""Prediction on image files, shared among the processes and written out image by image."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from data_pipeline.errors import InputError
from jaxrot.devices.hosts import is_first
from jaxrot.inference.cuts import DEFAULT_MIN_SCORE
from jaxrot.inference.formats import ImageNames
from jaxrot.inference.formats.contents import Request
from jaxrot.inference.formats.tables import by_uncertainty, count_part
from jaxrot.inference.hosts import on_every_host, own_share, warning_everywhere
from jaxrot.inference.predictions import cap_warning
from jaxrot.inference.results import Results, image_hashes, stage_results
from jaxrot.outputs import Outputs

if TYPE_CHECKING:
    from jaxrot.inference.detector import Detector

logger = logging.getLogger(__name__)

PREVIEW_SIDE = 2048
_SUGGESTED = 5  # images, in the message


def predict_files(
    detector: "Detector", images: Sequence[Path], outputs: Outputs, request: Request, trained_on: Collection[str] = ()
) -> None:
    """Writes each image's results. Those whose fingerprints are in `trained_on` are not suggested for labelling.

    Every process must call it, and an InputError is raised by all alike. Images that cannot be read are reported in
    one at the end, when the others' results are on disk.
    """
    if "gpkg" in request.formats:
        import pyogrio  # noqa: F401  If it is missing, that shows before the work and not after.

    results: Results | None = None
    with ExitStack() as stack:

        def plan() -> dict | None:
            nonlocal results
            if not is_first():
                return None
            stack.enter_context(outputs.writing())
            results = Results(outputs, images, request, detector.classes, detector.horizontal)
            stack.callback(results.commit)  # Ctrl-C keeps the images that are done.
            return {
                "staging": outputs.staging.name,
                "names": results.names,
                "paths": list(map(str, images)),
                "sizes": [image.stat().st_size + 1 if image.exists() else 1 for image in images],
            }

        work = on_every_host(plan)[0]
        staging, total, out = outputs.state / work["staging"], len(work["names"]), outputs.folder
        on_every_host(lambda: _check_shared(staging, out))
        share = {k: (ImageNames(*work["names"][k]), Path(work["paths"][k])) for k in own_share(work["sizes"])}
        after_each = results.commit_when_due if results else lambda: None
        tallies = on_every_host(lambda: _predict(detector, share, staging, out, request, trained_on, after_each))
        failures = dict(sorted(failure for tally in tallies for failure in tally["failures"]))
        on_every_host(lambda: results.commit(set(range(total)) - set(failures)) if results else None)

    _summarise(tallies, detector, request, out)
    if failures:
        summary = (
            f"{len(failures)} of {total} image(s) failed, and any results that they had are as they were. "
            f"The others' results are in {out}."
        )
        raise InputError("\n".join([summary, *failures.values()]))


def _check_shared(staging: Path, out: Path) -> None:
    if not staging.is_dir():
        raise InputError(f"{out} is not one folder for all processes. Give each the same --out, on a shared disk.")


def _predict(
    detector: "Detector",
    share: dict[int, tuple[ImageNames, Path]],
    staging: Path,
    out: Path,
    request: Request,
    trained_on: Collection[str],
    after_each: Callable[[], None],
) -> dict:
    """Stages the results of this process's images, each given by its index with its names and path."""
    failures, counts, capped_tiles = [], {}, 0
    preview_side = PREVIEW_SIDE if "png" in request.formats else 0
    paths = [path for _, path in share.values()]
    each = detector.predict_each(paths, progress=is_first(), preview_side=preview_side, aoi=request.aoi)
    progress = tqdm(each, "Predicting", len(share), leave=False, unit="image", disable=None if is_first() else True)
    with closing(progress), warning_everywhere():
        for found, (index, (names, path)) in zip(progress, share.items(), strict=True):
            try:
                if isinstance(found, InputError):
                    raise found
                contents, hashes = request.contents(found, path, names, out, detector.horizontal), image_hashes(path)
                counts[names.place] = count_part(found, request.cut, not any(each in trained_on for each in hashes))
                if "counts" in request.formats:
                    contents.parts["counts"] = counts[names.place]
                stage_results(staging, index, hashes[0], contents)
                capped_tiles += found.capped_tiles
            except InputError as error:
                failures.append((index, str(error)))
            after_each()
    return {"failures": failures, "counts": counts, "capped_tiles": capped_tiles}


def _summarise(tallies: Sequence[dict], detector: "Detector", request: Request, out: Path) -> None:
    if capped_tiles := sum(tally["capped_tiles"] for tally in tallies):
        logger.warning(cap_warning(capped_tiles))
    if request.cut == "best" and not detector.min_scores:
        logger.warning(
            "These weights have no score cuts from validation, so objects are counted from %s. To store theirs, run "
            "`jaxrot evaluate` on this model, with its validation data and no --out.",
            DEFAULT_MIN_SCORE,
        )
    parts = {place: part for tally in tallies for place, part in tally["counts"].items()}
    totals = Counter[str]()
    for part in parts.values():
        totals.update(dict(zip(part["counts"]["class"], part["counts"]["count"], strict=True)))
    by_class = ", ".join(f"{name} {count:,}" for name, count in totals.most_common() if count)
    logger.info("Counted in %d image(s): %s. The results are in %s", len(parts), by_class or "nothing", out)
    if len(ranked := by_uncertainty(parts)) > 1:
        logger.info("Most worth labelling next: %s", ", ".join(ranked[:_SUGGESTED]))
