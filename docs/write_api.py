"""Write api.md from the docstrings of the public names."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

import keras_fame
import keras_fame_runtime

PAGE = Path(__file__).with_name("api.md")
_SECTION = re.compile(
    r"^(Args|Attributes|Returns|Raises|Yields|Examples?):\n((?:    .*\n|\n)+)", re.M
)


def public_objects() -> Iterator[tuple[str, Any]]:
    """Yield each public function and class, and the methods and properties that the class adds."""
    names = [n for n in keras_fame.__all__ if inspect.ismodule(getattr(keras_fame, n))]
    names += keras_fame._LOADED_ON_FIRST_USE
    modules = [keras_fame, *(importlib.import_module(f"keras_fame.{n}") for n in sorted(names))]
    for module in [*modules, keras_fame_runtime]:
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.ismodule(value):
                continue
            yield path, value
            if inspect.isclass(value):
                yield from ((f"{path}.{key}", member) for key, member in _added_members(value))


def _added_members(cls: type) -> list[tuple[str, Any]]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("keras_fame")]
    theirs = [base for base in cls.__mro__ if base not in ours] + [keras.Layer]
    members = {key: member for base in reversed(ours) for key, member in vars(base).items()}
    return [
        (key, member)
        for key, member in sorted(members.items())
        if (inspect.isfunction(member) or isinstance(member, property))
        and not key.startswith("_")
        and (key in ("fit", "score") or not any(hasattr(base, key) for base in theirs))
    ]


def signature(value: Any) -> str:
    """Return the parameters without their annotations, or nothing for a property."""
    if isinstance(value, property):
        return ""
    is_plain_class = inspect.isclass(value) and not issubclass(value, tuple)
    parameters = inspect.signature(value.__init__ if is_plain_class else value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r"<class '[\w.]*\.(\w+)'>", r"\1", str(inspect.Signature(bare)))


def _markdown(section: re.Match[str]) -> str:
    title, body = section[1], textwrap.dedent(section[2]).strip()
    if title in ("Args", "Attributes", "Raises"):
        body = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.M).replace("\n    ", "\n  ")
    elif body.startswith(">>>"):
        body = f"```pycon\n{body}\n```"
    return f"**{title}**\n\n{body}\n\n"


def page() -> str:
    parts = ["# API reference", "`make docs` writes this page from the docstrings."]
    owner, first_paths = "", {}
    for path, value in public_objects():
        is_member = path.startswith(f"{owner}.")
        if not is_member:
            owner, first_path = path, first_paths.setdefault(value, path)
        if first_path != owner:
            parts += [] if is_member else [f"## `{path}`", f"The same as `{first_path}`."]
            continue
        name = path.rpartition(".")[2]
        parts.append(f"### `{name}`" if is_member else f"## `{path}`")
        if parameters := signature(value):
            call = textwrap.fill(name + parameters, 100, subsequent_indent="    ")
            parts.append(f"```text\n{call}\n```")
        parts.append(_SECTION.sub(_markdown, inspect.cleandoc(value.__doc__ or "") + "\n").strip())
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
