"""The tools that a tree's .pre-commit-config.yaml pins."""

import re
from collections.abc import Collection, Iterator

import yaml

from vllm_series.system.errors import SeriesError

FILE_NAME = ".pre-commit-config.yaml"


def _entries(node: object) -> dict[str, yaml.Node]:
    return {k.value: v for k, v in node.value} if isinstance(node, yaml.MappingNode) else {}


def _repos(text: str, where: str) -> list[dict[str, yaml.Node]]:
    try:
        repos = _entries(yaml.compose(text, yaml.SafeLoader)).get("repos")
    except yaml.YAMLError as error:
        raise SeriesError(f"{where} is not YAML: {error}") from None
    return list(map(_entries, repos.value if repos else ()))


def _needs(repo: dict[str, yaml.Node]) -> Iterator[tuple[str, str]]:
    """Yield the id of each hook of a repository, with each further package that it needs."""
    for hook in map(_entries, repo["hooks"].value if "hooks" in repo else ()):
        if {"id", "additional_dependencies"} <= hook.keys():
            for package in hook["additional_dependencies"].value:
                yield str(hook["id"].value), str(package.value)


def packages_for(names: Collection[str], text: str, where: str) -> list[str]:
    """Return the further packages that these hooks need. `mypy` also names `mypy-3.11`."""
    needs = (need for repo in _repos(text, where) for need in _needs(repo))
    return list(
        dict.fromkeys(one for hook, one in needs if {hook, hook.partition("-")[0]} & set(names))
    )


def hook_versions(text: str, where: str) -> Iterator[tuple[str, str]]:
    """Yield each tool that `text` pins, with its version: a hook, or a package that one needs."""
    for repo in _repos(text, where):
        for _, package in _needs(repo):
            if pinned := re.fullmatch(r"([\w-]+)==([\w.]+)", package):
                yield pinned[1], pinned[2]
        if {"repo", "rev"} <= repo.keys():
            tool = repo["repo"].value.rstrip("/").rpartition("/")[2].removesuffix(".git")
            # `pre-commit autoupdate --freeze` writes a commit id, and the version in a comment.
            frozen = re.match(r" *# frozen: (\S+)", text[repo["rev"].end_mark.index :])
            version = (frozen[1] if frozen else repo["rev"].value).removeprefix("v")
            if re.fullmatch(r"[\d.]+(\.post\d+)?", version):
                yield tool.removeprefix("mirrors-").removesuffix("-pre-commit"), version
