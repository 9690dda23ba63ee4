"""The docs agree with each other and with the code: links, page names, config keys, commands and Python names."""

import argparse
import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import pytest

from jaxrot.cli import COMMANDS, options
from jaxrot.config.loading import load_config
from jaxrot.config.settings import flatten

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md"), *ROOT.glob("examples/*.md")]
)
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The page's headings as GitHub turns them into anchors."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


def commands(page):
    """The words after `jaxrot` in each line of the page's shell examples."""
    for language, block in FENCED.findall(page.read_text(encoding="utf-8")):
        if language in ("sh", "bash"):
            lines = re.findall(r"^(?:srun )?jaxrot (.*)", block.replace("\\\n", " "), re.MULTILINE)
            yield from (shlex.split(line, comments=True) for line in lines)


@each_page
def test_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\((docs/\w+\.md)\)", prose(ROOT / "README.md"), re.MULTILINE)
    assert sorted(ROOT / name for name in listed) == sorted(ROOT.glob("docs/*.md"))


def test_the_pages_that_source_names_exist():
    folders = ("jaxrot", "data_pipeline", "configs", "benchmarks", "examples")
    sources = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    named = {link for file in sources for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text("utf-8"))}
    assert named and [link for link in named if not resolves(link, ROOT / "README.md")] == []


@each_page
def test_commands_parse_and_shipped_configs_take_their_overrides(page):
    for words in commands(page):
        name = words.pop(0) if words[0] in COMMANDS else "train"
        parser = argparse.ArgumentParser(allow_abbrev=False)
        importlib.import_module(f"jaxrot.cli.{name}").add_arguments(parser)
        args = options.parse(parser, words)
        if name != "sweep" and getattr(args, "config", None) and ".py" not in " ".join(words):
            load_config(args.config, args.overrides)


def test_the_tables_of_keys_hold_only_real_ones():
    tables = prose(ROOT / "docs/configs.md").partition("## Keys")[2]
    listed = {key for cell in re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE) for key in re.findall("`(.*?)`", cell)}
    names = ("redet", "auto", "retinanet_convnext", "rtmdet_r")  # Between them they have every backbone and neck.
    real = {re.sub(r"stage\d", "stageN", key) for name in names for key in flatten(load_config(name)[0])}
    assert listed and listed - real == set()


def test_the_map_from_the_paper_to_the_code_names_real_things():
    table = prose(ROOT / "docs/methods.md").partition("| In the SA³ paper")[2].partition("\n\n")[0]
    names = re.findall(r"`((?:models|ops|losses|geometry)\.[\w.]+)", table)
    assert names and all(pkgutil.resolve_name(f"jaxrot.{name}") for name in names)
