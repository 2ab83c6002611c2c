"""--config=FILE is read, as --config FILE is."""


def test_a_mistake_in_the_file_is_noticed(refusal):
    log = refusal(args=("--config=server.yaml",), files={"server.yaml": b"seed: not-a-number\n"})
    assert "not-a-number" in log
