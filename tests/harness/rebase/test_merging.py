"""The merge of one text: what it resolves, and above all what it leaves to a person."""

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
    "neighbouring lines": (("height = 2", "height = 20"), ("depth = 3", "depth = 30")),
    "two fields at one place": (
        after("    size: int = 1", "    mine: int = 2"),
        after("    size: int = 1", "    theirs: int = 2"),
    ),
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


@pytest.mark.parametrize("path", ["x.cu", "x.md"])
def test_outside_python_only_the_same_change_is_merged(path):
    old, mine = "one\ntwo\nthree\n", ("one", "ONE")
    assert three_way(mine, mine, old, path).merged().text == "ONE\ntwo\nthree\n"
    assert three_way(mine, ("two", "TWO"), old, path).merged() is None
