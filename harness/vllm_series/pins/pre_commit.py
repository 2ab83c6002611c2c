"""The tools that a tree's .pre-commit-config.yaml pins."""

import re
from collections.abc import Iterator

import yaml

from vllm_series.system.errors import SeriesError

FILE_NAME = ".pre-commit-config.yaml"


def hook_versions(text: str, where: str) -> Iterator[tuple[str, str]]:
    """Yield each tool that `text` pins, with its version: a hook, or a package that one needs."""

    def entries(node: object) -> dict[str, yaml.Node]:
        return {k.value: v for k, v in node.value} if isinstance(node, yaml.MappingNode) else {}

    try:
        repos = entries(yaml.compose(text, yaml.SafeLoader)).get("repos")
    except yaml.YAMLError as error:
        raise SeriesError(f"{where} is not YAML: {error}") from None
    for repo in map(entries, repos.value if repos else ()):
        for hook in map(entries, repo["hooks"].value if "hooks" in repo else ()):
            packages = hook.get("additional_dependencies")
            for package in packages.value if packages else ():
                if pinned := re.fullmatch(r"([\w-]+)==([\w.]+)", str(package.value)):
                    yield pinned[1], pinned[2]
        if {"repo", "rev"} <= repo.keys():
            tool = repo["repo"].value.rstrip("/").rpartition("/")[2].removesuffix(".git")
            # `pre-commit autoupdate --freeze` writes a commit id, and the version in a comment.
            frozen = re.match(r" *# frozen: (\S+)", text[repo["rev"].end_mark.index :])
            version = (frozen[1] if frozen else repo["rev"].value).removeprefix("v")
            if re.fullmatch(r"[\d.]+(\.post\d+)?", version):
                yield tool.removeprefix("mirrors-").removesuffix("-pre-commit"), version
