"""The `changes` command: what an upgrade of vLLM changes for a server and its clients."""
