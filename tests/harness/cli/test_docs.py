"""The manual agrees with the command line, and with itself."""

import re

import pytest

from tools import __main__ as cli
from world import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
ON_EVERY_COMMAND = {"PIN", "PATCHES", "VERBOSE", "ROOT"}


def rows():
    text = (ROOT / "docs/commands.md").read_text()
    return dict(re.findall(r"(?m)^\| `([a-z][a-z-]*)` \|.*\|(.*)\|$", text))


def listed(command):
    cell = rows()[command]
    names = set(re.findall(r"`([A-Z_]+)[`=]", cell))
    if like := re.search(r"Those of `(\S+)`(?:, less `(\w+)`(?: and `(\w+)`)?)?", cell):
        return (names | listed(like[1])) - {like[2], like[3]}
    return names


def test_the_table_of_commands_has_every_target_with_its_options():
    commands = {name: one for name, one in cli.cli.commands.items() if name != "run"}
    assert rows().keys() == commands.keys()
    for name, command in commands.items():
        options = {param.opts[0][2:].upper().replace("-", "_") for param in command.params}
        options -= ON_EVERY_COMMAND | {"PYTHON"}  # That one is described with BACKEND.
        assert listed(name) == options, name


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
