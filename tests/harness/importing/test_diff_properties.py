"""The diff reader and the placing of hunks, against GNU diff and GNU patch.

EXAMPLES=20000 in the environment makes a long fuzzing run of these.
"""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_series.importing import foreign, placing
from vllm_series.series import diffcheck, messages, unified
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git

pytestmark = pytest.mark.slow

seeded = settings(
    derandomize=True, deadline=None, database=None, max_examples=int(os.getenv("EXAMPLES", "150"))
)
# Few distinct lines, so that a hunk often fits in several places. Some look like a diff's own.
LINES = [b"%d\n" % n for n in range(8)] + [b"\n", b"-- a\n", b"++ b\n", b"\tx \r\n", b"@@ \xff\n"]
lines = st.lists(st.sampled_from(LINES), max_size=25)
edits = st.lists(
    st.tuples(st.integers(0, 25), st.integers(0, 2), lines.map(lambda x: x[:2])), max_size=3
)
SAMPLE = b"""From 1111111111111111111111111111111111111111 Mon Sep 17 00:00:00 2001
From: A <a@example.org>
Subject: [PATCH 1/2] S

Body.
---
 1 file changed, 1 insertion(+)
diff --git "a/\\303 x" b/y
old mode 100644
new mode 100755
rename from x
rename to y
index 1234567..89abcde
--- a/x\t1970-01-01 00:00:00 +0000
+++ b/y
@@ -1,2 +1,2 @@
 a
-b
+c
\\ No newline at end of file
diff --git a/z b/z
new file mode 100644
GIT binary patch
literal 1
IcmZPo000310RR91
"""


def edited(items, changes):
    items = list(items)
    for at, count, new in changes:
        items[at : at + count] = new
    return items


def gnu(folder, *command, **files):
    for name, data in files.items():
        Path(folder, name).write_bytes(data)
    return subprocess.run(command, cwd=folder, capture_output=True)


@seeded
@given(lines, edits, st.integers(0, 3), st.booleans(), st.booleans())
def test_any_diff_gives_the_new_file_and_its_reverse_the_old(old, changes, context, cut_a, cut_b):
    a, b = (
        b"".join(x).removesuffix(b"\n" * cut)
        for x, cut in ((old, cut_a), (edited(old, changes), cut_b))
    )
    with tempfile.TemporaryDirectory() as folder:
        text = gnu(folder, "diff", "-a", f"-U{context}", "a", "b", a=a, b=b).stdout
    for diff in unified.parse(text)[1] if a != b else ():
        assert placing.apply(a, diff.hunks, fuzz=False)[0] == b
        assert placing.apply(b, diff.reversed().hunks, fuzz=False)[0] == a


@seeded
@given(lines, edits, st.integers(1, 5))
def test_a_file_with_lines_added_above_takes_the_patch(old, changes, offset):
    old = [b"%d %s" % (number, line) for number, line in enumerate(old)]  # No two are alike.
    start = [b"start %d\n" % number for number in range(3)]
    a, b, above = b"".join(start + old), b"".join(start + edited(old, changes)), b"new\n" * offset
    with tempfile.TemporaryDirectory() as folder:
        for diff in unified.parse(gnu(folder, "diff", "-au", "a", "b", a=a, b=b).stdout)[1]:
            assert placing.apply(above + a, diff.hunks, fuzz=False)[0] == above + b


@seeded
@given(lines, edits, edits, st.integers(0, 3), st.booleans())
def test_on_another_file_the_result_is_gnu_patchs_or_a_refusal(old, changes, drift, context, fuzz):
    a, b, other = (b"".join(x) for x in (old, edited(old, changes), edited(old, drift)))
    with tempfile.TemporaryDirectory() as folder:
        text = gnu(folder, "diff", "-a", f"-U{context}", "a", "b", a=a, b=b).stdout
        for diff in unified.parse(text)[1]:
            try:
                ours = placing.apply(other, diff.hunks, fuzz=fuzz)[0]
            except SeriesError:
                return
            options = ("--forward", "--batch", "--binary", f"-F{2 * fuzz}")
            done = gnu(folder, "patch", *options, "other", "text", other=other, text=text)
            assert (done.returncode, Path(folder, "other").read_bytes()) == (0, ours), done.stdout


@seeded
@given(st.lists(st.tuples(st.integers(0, len(SAMPLE)), st.integers(0, 40), st.binary(max_size=3))))
def test_a_mangled_file_is_read_or_refused_and_nothing_else(changes):
    data = bytes(edited(SAMPLE, changes[:4]))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "x.patch")).write_bytes(data)
        with suppress(SeriesError):
            diffcheck.check(data, 1)
        with suppress(SeriesError):
            for patch in foreign.read(Git(Path(folder)), foreign.Source(path)):
                assert patch.message == messages.storable(patch.message)
                for diff in patch.diffs:
                    placing.apply(b"a\nb\n", diff.hunks, fuzz=True)
