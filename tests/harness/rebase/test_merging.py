"""The merge of one text: what it resolves, and above all what it leaves to a person."""

import random
from textwrap import dedent

import pytest

from vllm_series.rebase.causes import Cause
from vllm_series.rebase.merging.python import Code
from vllm_series.rebase.merging.text import ThreeWay

OLD = dedent("""\
    import os

    from vllm.a import first
    from vllm.c import (
        Third,
        third,
    )


    class Config:
        size: int = 1

        def load(self, request):
            width = measure(request,
                            unit='cm')
            height = 2
            depth = 3
            if request.big:
                log(width)
            return build(
                width=width,
            )
    """)


def three_way(mine, theirs, old=OLD, path="vllm/x.py"):
    assert mine[0] in old and theirs[0] in old
    return ThreeWay(path, Code(old), Code(old.replace(*mine)), Code(old.replace(*theirs)))


def after(line, more):
    return f"{line}\n", f"{line}\n{more}\n"


def method(name):
    return f"\n    def {name}(self):\n        return {name!r}"


@pytest.mark.parametrize(
    ("mine", "theirs", "cause", "expected"),
    [
        (
            after("import os", "import sys"),
            after("import os", "import re"),
            Cause.IMPORTS,
            ("import os\n", "import os\nimport re\nimport sys\n"),
        ),
        (
            ("import first", "import first, second"),
            ("import first", "import First, first"),
            Cause.IMPORTS,
            ("import first", "import First, first, second"),
        ),
        (
            after("    Third,", "    extra,"),
            after("    Third,", "    more,"),
            Cause.IMPORTS,
            after("    Third,", "    extra,\n    more,"),
        ),
        (
            ("height = 2", "height = 20"),
            ("depth = 3", "depth = 30"),
            Cause.NEIGHBOURS,
            ("2\n        depth = 3", "20\n        depth = 30"),
        ),
        (
            after("            width=width,", "            height=height,"),
            after("            width=width,", "            depth=depth,"),
            Cause.NEIGHBOURS,
            after("width=width,", "            depth=depth,\n            height=height,"),
        ),
        (
            after("    size: int = 1", method("mine")),
            after("    size: int = 1", method("theirs")),
            Cause.NEIGHBOURS,
            after("    size: int = 1", f"{method('theirs')}\n{method('mine')}"),
        ),
        (
            ("'cm'", "'mm'"),
            (",\n                        unit='cm'", ', unit="cm"'),
            Cause.REFORMATTED,
            ("'cm'", "'mm'"),
        ),
    ],
)
def test_a_dull_conflict_is_merged(mine, theirs, cause, expected):
    texts = three_way(mine, theirs)
    assert [conflict.cause for conflict in texts.conflicts] == [cause]
    assert texts.merged().text == OLD.replace(*expected)


DOUBTFUL = {
    "the same line": (("height = 2", "height = 20"), ("height = 2", "height = 4")),
    "statements at one place": (
        after("depth = 3", "        a()"),
        after("depth = 3", "        b()"),
    ),
    "a value that upstream changed": (
        ("depth = 3", "depth = height + 1"),
        ("height = 2", "height = None"),
    ),
    "a new early return": (("depth = 3", "depth = 30"), after("height = 2", "        return None")),
    "another condition": (
        ("log(width)", "log(width, 1)"),
        ("if request.big", "if not request.big"),
    ),
    "into upstream's new block": (
        after("            log(width)", "            flush()"),
        ("            log(width)\n", "            log(width)\n        else:\n            skip()\n"),
    ),
    "one name from two modules": (
        after("import os", "from re import match"),
        after("import os", "from fnmatch import match"),
    ),
    "an import with a comment": (
        after("import os", "import sys  # noqa"),
        after("import os", "import re"),
    ),
    "one method twice": (
        after("    size: int = 1", method("same")),
        after("    size: int = 1", method("same").replace("'same'", "1")),
    ),
    "positional arguments": (after("build(", "            1,"), after("build(", "            2,")),
    "more than layout": (("'cm'", "'mm'"), (",\n                        unit='cm'", ', unit="m"')),
    "a comment that would be lost": (("'cm'", "'mm'"), ("'cm')", '"cm")  # Never mm.')),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubtful_conflict_is_left(name):
    texts = three_way(*DOUBTFUL[name])
    assert texts.conflicts and texts.merged() is None


def test_outside_python_only_reworded_lines_and_prose_are_merged():
    old = "one\ntwo\nthree\n"
    reworded = ("one", "ONE"), ("two", "TWO")
    added = after("one", "mine"), after("one", "theirs")
    assert three_way(*reworded, old, "x.cu").merged().text == "ONE\nTWO\nthree\n"
    assert three_way(*added, old, "x.cu").merged() is None
    assert three_way(*added, old, "x.md").merged().text == "one\ntheirs\nmine\ntwo\nthree\n"


def test_edits_of_different_lines_all_arrive():
    rng = random.Random(26)
    for _ in range(25):
        owners = rng.choices(("old", "mine", "theirs"), k=8)

        def text(*sides, owners=owners):
            lines = (f"v{n} = {who if who in sides else 'old'!r}\n" for n, who in enumerate(owners))
            return Code("".join(lines))

        merged = ThreeWay("x.py", text(), text("mine"), text("theirs")).merged()
        assert merged == text("mine", "theirs")
