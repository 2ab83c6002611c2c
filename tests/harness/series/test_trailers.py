from vllm_series.series import trailers

MESSAGE = """Subject

Live-Cases: is how a patch names its tests, and
Upstream-Status: says where it stands.

More prose.

Upstream-Status: Local [ours]
Live-Cases: a.py
  b.py
Assisted-by: AI
"""


def test_prose_that_looks_like_a_trailer_is_neither_read_nor_removed():
    assert trailers.live_cases(MESSAGE) == ["a.py", "b.py"]
    assert str(trailers.status(MESSAGE)) == "Local [ours]"
    kept = MESSAGE.partition("Upstream-Status: Local")[0] + "Assisted-by: AI\n"
    assert trailers.without(MESSAGE, *trailers.LOCAL) == kept
    assert trailers.status(kept).state == "Pending"
    assert trailers.prose(MESSAGE).endswith("where it stands.\n\nMore prose.")
