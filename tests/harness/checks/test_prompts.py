import pytest

from vllm_series.serving import prompts
from vllm_series.system.errors import SeriesError

CHAT = [{"role": "user", "content": "Hi"}]
LINES = [
    '{"prompt": " un café\u2028", "id": 1}',
    '{"messages": [{"role": "user", "content": "Hi"}]}',
]


def load(tmp_path, data, name="p.txt"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return [prompt.content for prompt in prompts.load(tmp_path / name)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n\n"])
def test_files_as_people_save_them(tmp_path, encoding, end):
    assert load(tmp_path, end.join(LINES).encode(encoding)) == [" un café\u2028", CHAT]
    text = end.join(["{name} wrote", "# Title", "42"])
    assert load(tmp_path, text.encode(encoding)) == ["{name} wrote", "# Title", "42"]


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ('{"prompt": "x"', "not JSON"),
        ("plain text", "not JSON"),
        ('{"text": "x"}', 'either a "prompt"'),
        ('{"prompt": "x", "messages": [{"role": "user"}]}', 'either a "prompt"'),
        ('{"prompt": ["x"]}', "must be text"),
        ('{"messages": ["x"]}', '"role"'),
        ('{"prompt": "\\ud800"}', "surrogates"),
    ],
)
def test_a_bad_line_is_named(tmp_path, second, reason):
    with pytest.raises(SeriesError, match=f"p.txt, line 2: .*{reason}"):
        load(tmp_path, f"{LINES[1]}\n{second}\n")


@pytest.mark.parametrize(
    ("text", "reason"), [(" \n", "no prompt"), ("x\n" * 10_001, "limit")], ids=["empty", "huge"]
)
def test_too_few_or_too_many(tmp_path, text, reason):
    with pytest.raises(SeriesError, match=reason):
        load(tmp_path, text)
