"""Print pyproject.toml's requirements, each pinned to its floor, for `make test-oldest`."""

import re
import sys
import tomllib
from pathlib import Path

_FOR_DEVELOPERS = ("benchmarks", "dev")


def main() -> None:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    requirements = list(project["dependencies"])
    for extra, more in project["optional-dependencies"].items():
        if extra not in _FOR_DEVELOPERS:
            requirements += more
    for requirement in requirements:
        match = re.fullmatch(r"([\w.-]+)>=([\w.]+)[^;]*(;.*)?", requirement)
        if not match:
            sys.exit(f"{requirement!r} in pyproject.toml has no floor. Write NAME>=VERSION.")
        print(f"{match[1]}=={match[2]}{match[3] or ''}")


if __name__ == "__main__":
    main()
