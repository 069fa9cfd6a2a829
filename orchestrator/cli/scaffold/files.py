"""Where generated files go, what they hold, and how they are written without replacing anything."""

import importlib.util
import keyword
import os
import re
import unicodedata
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from string import Template

from orchestrator.model.errors import Conflict, Invalid, OrchestratorError

DEFAULT_PACKAGE = "workflows"
LONGEST_NAME = 80
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[-\s]+")


@dataclass(frozen=True)
class Generated:
    """One workflow or task: a module of its own, and a test."""

    root: Path
    kind: str
    name: str
    package: tuple[str, ...]

    @classmethod
    def named(cls, kind: str, name: str, module: str = DEFAULT_PACKAGE, root: Path = Path()) -> "Generated":
        """`OrderSync`, `order-sync` and `order_sync_workflow` all give `order_sync_workflow`."""
        base = _identifier(_WORD_BREAK.sub("_", name.strip()).lower().removesuffix(f"_{kind}"), "name", name)
        parts = [_identifier(part, "module", module) for part in re.split(r"[./]", module.strip().rstrip("/"))]
        if any(map(keyword.iskeyword, parts)):
            raise Invalid(f"The module {module!r} could not be imported, because it has a Python keyword.", "module")
        return cls(root, kind, f"{base}_{kind}", tuple(parts))

    @property
    def source_root(self) -> Path:
        return self.root / "src" if (self.root / "src" / self.package[0]).is_dir() else self.root

    @property
    def module(self) -> str:
        return ".".join((*self.package, self.name))

    @property
    def source(self) -> Path:
        return self.source_root.joinpath(*self.package, f"{self.name}.py")

    @property
    def test(self) -> Path:
        prefix = () if self.package == (DEFAULT_PACKAGE,) else self.package
        return self.root / "tests" / f"{'_'.join(('test', *prefix, self.name))}.py"

    def render(self, template: str) -> str:
        text = (Path(__file__).with_name("templates") / f"{template}.txt").read_text(encoding="utf-8")
        return Template(text).substitute(name=self.name, module=self.module, package=".".join(self.package))

    def files(self, template: str) -> dict[Path, str]:
        """Return the files to write.

        Each new folder gets an `__init__.py`. The one in tests/ lets pytest import the code.
        """
        files = {}
        for depth in range(1, len(self.package) + 1):
            folder = self.source_root.joinpath(*self.package[:depth])
            if not folder.is_dir():
                _check_hides_nothing(folder, top=depth == 1)
                files[folder / "__init__.py"] = self.render("package") if depth == len(self.package) else ""
        files[self.source] = self.render(template)
        if not self.test.parent.is_dir():
            _check_hides_nothing(self.test.parent, top=False)
            files[self.test.with_name("__init__.py")] = ""
        files[self.test] = self.render(f"{self.kind}_test")
        return files


def _identifier(text: str, what: str, given: str) -> str:
    text = unicodedata.normalize("NFKC", text)  # Python normalises the names in an import in this way.
    if not text.isidentifier() or len(text.encode()) > LONGEST_NAME:
        example = "order_sync" if what == "name" else "shop.billing"
        raise Invalid(
            f"The {what} {given!r} must be a Python name of up to {LONGEST_NAME} letters, digits and underscores "
            f"that starts with a letter, such as {example}.",
            what,
        )
    return text


def _check_hides_nothing(folder: Path, top: bool) -> None:
    if folder.with_suffix(".py").exists():
        raise Conflict(f"A folder {folder} would hide {folder}.py from imports. Name another module, or move it.")
    if top and folder.name != DEFAULT_PACKAGE and importlib.util.find_spec(folder.name):
        raise Conflict(f"A folder {folder} would clash with the installed module {folder.name!r}. Name another.")


def write_new(files: Mapping[Path, str]) -> None:
    """Write all of the files or none of them, and never overwrite one."""
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise Conflict(f"Nothing was written, because this would overwrite {', '.join(taken)}.")
    try:
        with ExitStack() as undo:
            for path, text in files.items():
                for folder in reversed([folder for folder in path.parents if not folder.is_dir()]):
                    folder.mkdir()
                    undo.callback(folder.rmdir)
                with path.open("x", encoding="utf-8") as file:
                    undo.callback(path.unlink)
                    file.write(text)
            undo.pop_all()
    except OSError as error:
        raise OrchestratorError(f"Nothing was written: {error}") from None
