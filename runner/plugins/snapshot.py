"""Copies of the user's plugins and of the local modules that they import."""

import ast
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from runner import secrets
from runner.errors import KeyPath, RunnerError, bad_setting
from runner.plugins import trust
from runner.plugins.names import name_key
from runner.plugins.user_code import is_installed_by_pip, is_user_file

MANIFEST = "plugins.json"
_RECORDS = ("run.json", "sweep.json")


@dataclass
class SourceModule:
    """A module's source as it was read, with the paths of its original and of its stored copy."""

    original: Path  # a folder, for a package without an __init__.py
    source: bytes
    copy: Path | None = None

    @property
    def is_package(self) -> bool:
        """Whether other modules can lie inside it."""
        return self.original.name == "__init__.py" or self.original.suffix != ".py"

    def file_name(self, name: str) -> str:
        """Return the relative path of the copy, for a module imported as `name`."""
        return name.replace(".", "/") + ("/__init__.py" if self.is_package else ".py")

    def is_edited(self) -> bool:
        """Whether the original has changed since it was read."""
        return self.original.is_file() and self.original.read_bytes() != self.source


@dataclass
class Snapshot:
    """The source of a config's plugins, which a run stores and imports in place of the originals."""

    entries: list[str] = field(default_factory=list)  # the modules to import, installed ones among them
    modules: dict[str, SourceModule] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path, to_run: bool = True) -> "Snapshot":
        """Read a snapshot from the folder that its `files` were written to. One that is `to_run` must be trusted."""
        if not (folder / MANIFEST).exists():
            return cls()
        try:
            manifest = json.loads((folder / MANIFEST).read_text())
            snapshot = cls(manifest["entries"])
            for name, original in manifest["originals"].items():
                if "/" in name or "" in name.split("."):
                    raise ValueError(f"{name!r} is no module's name")
                module = snapshot.modules[name] = SourceModule(Path(os.path.expandvars(original)), b"")
                module.copy = folder.absolute() / module.file_name(name)
                module.source = module.copy.read_bytes()
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise RunnerError(f"The copies of the plugins in {folder} are damaged: {error}") from error
        if to_run:
            trust.require(snapshot.code())
        return snapshot

    def code(self) -> trust.Code:
        """Return all that loading it can run: the copies, installed modules, and others beside the originals."""
        pieces = [
            trust.piece(f"the module {name}", f"import {name}".encode())
            for name in self.entries
            if name not in self.modules
        ]
        for name, module in self.modules.items():
            pieces.append(trust.piece(module.copy or module.original, f"{name}\0".encode() + module.source))
        folders = [*self.roots(), *(each if each.is_dir() else each.parent for each in self.originals())]
        for folder in filter(Path.is_dir, map(Path.resolve, folders)):
            pieces.append(trust.piece(f"the modules in {folder}", b"\0" + bytes(folder)))
        return {key: name for each in pieces for key, name in each.items()}

    def files(self) -> dict[str, bytes]:
        """Return the content of the files to store, by relative path, with the manifest last."""
        if not self.entries:
            return {}
        originals = {name: secrets.hide(str(module.original)) for name, module in self.modules.items()}
        manifest = json.dumps({"entries": self.entries, "originals": originals}, indent=2).encode()
        return {module.file_name(name): module.source for name, module in self.modules.items()} | {MANIFEST: manifest}

    def as_listed(self, folder: str) -> list[str]:
        """Return the `plugins` list of a config that uses the copies in `folder`."""
        return [
            f"{folder}/{self.modules[name].file_name(name)}" if name in self.modules else name for name in self.entries
        ]

    def may_define(self, name: str) -> bool:
        """Whether a component may get this name once the plugins are loaded, as far as their source tells."""
        texts = (name_key(module.source.decode(errors="replace")) for module in self.modules.values())
        return not set(self.entries) <= set(self.modules) or any(name_key(name) in text for text in texts)

    def originals(self) -> list[Path]:
        """Return where the modules were read from."""
        return [module.original for module in self.modules.values()]

    def edited(self) -> list[Path]:
        """Return the originals that have changed since they were read."""
        return [module.original for module in self.modules.values() if module.is_edited()]

    def reloaded(self) -> "Snapshot":
        """Return a new snapshot of the same plugins, read from their originals."""
        fresh = Snapshot(self.entries)
        for name in filter(self.modules.__contains__, self.entries):
            original = self.modules[name].original
            if not original.exists():
                raise RunnerError(f"Can't reload the plugin {original}: it is no longer there.")
            root = _root(name, original)
            fresh.follow(name.rpartition(".")[0], [root])
            fresh._add(name, original, [root])
        return fresh

    def roots(self) -> list[Path]:
        """Return the folders that the plugins are imported from."""
        return [_root(name, self.modules[name].original) for name in self.entries if name in self.modules]

    def follow(self, name: str, roots: list[Path]) -> None:
        """Add a module and the packages above it, if they are the user's own."""
        parts = name.split(".")
        for depth in range(1, len(parts) + 1):
            prefix = ".".join(parts[:depth])
            original = self._locate(prefix, roots)
            if original is None:
                return
            if prefix not in self.modules:
                self._add(prefix, original, roots)
            elif self.modules[prefix].original != original and depth == 1:
                known = self.modules[prefix].original
                raise bad_setting(("plugins",), f"two modules are called {prefix!r}: {known} and {original}.")

    def add_file(self, file: Path, path: KeyPath, is_script: bool = False) -> None:
        """Add a plugin by its file, with the local modules that it imports. `path` is its key, for errors."""
        if not file.is_file() or file.suffix != ".py":
            raise bad_setting(path, f"there is no Python file {file}.")
        for folder in file.parents:  # the config of a run or a sweep names the copies
            if (folder / MANIFEST).is_file() and any((folder.parent / name).is_file() for name in _RECORDS):
                copied = Snapshot.read(folder.resolve())
                self.modules |= copied.modules
                self.entries += [name for name, module in copied.modules.items() if module.copy == file]
                return
        name, root = ([] if file.stem == "__init__" else [file.stem.replace(".", "_")]), file.parent
        while (root / "__init__.py").is_file() and not is_script:  # which imports what lies beside it
            name, root = [root.name, *name], root.parent
        module = ".".join(name)
        self.follow(module.rpartition(".")[0], [root])
        while self._is_taken(module, file):
            module += "_"
        self._add(module, file, [root])
        self.entries.append(module)

    def add_importable(self, name: str, roots: list[Path], path: KeyPath) -> None:
        """Add a plugin by its module's name, looking in `roots` first. An installed one is listed, not copied."""
        if all(part.isidentifier() for part in name.split(".")):
            self.follow(name, roots)
            top = name.partition(".")[0]
            if name in self.modules or (top not in self.modules and _find_importable(top)):
                self.entries.append(name)
                return
            if find_installed(top, roots):  # beside the config, where Python alone wouldn't look for it
                stems = (root.joinpath(*name.split(".")) for root in roots)
                files = (file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")))
                if file := next(filter(Path.is_file, files), None):
                    self.add_file(file.resolve(), path)
                    return
        raise bad_setting(path, f"there is no module {name!r} to import. A file's name must end in .py.")

    def _is_taken(self, name: str, file: Path) -> bool:
        if name in self.modules:
            return self.modules[name].original != file
        return _is_reserved(name)

    def _add(self, name: str, original: Path, roots: list[Path]) -> None:
        module = self.modules[name] = SourceModule(original, b"" if original.is_dir() else original.read_bytes())
        package = name if module.is_package else name.rpartition(".")[0]
        for imported in _imported_names(module.source, package):
            self.follow(imported, roots)

    def _locate(self, name: str, roots: list[Path]) -> Path | None:
        parent, _, last = name.rpartition(".")
        if parent:
            above = self.modules[parent]
            folder = above.original if above.original.is_dir() else above.original.parent
            spec = PathFinder.find_spec(last, [str(folder)]) if above.is_package else None
        elif not name or _is_reserved(name):
            return None
        else:
            spec = PathFinder.find_spec(name, list(map(str, roots)))
            if not (spec and spec.origin):  # a mere folder of that name yields to an installed package
                spec = _find_importable(name) or spec
        if spec is None:
            return None
        location = spec.origin or next(iter(spec.submodule_search_locations or ()), "<")
        is_source = location.endswith(".py") or Path(location).is_dir()
        return Path(location).resolve() if is_source and is_user_file(location) else None


def _root(name: str, original: Path) -> Path:
    """Return the folder from which the module can be imported by that name."""
    return original.parents[name.count(".") + (original.name == "__init__.py")]


def _is_reserved(name: str) -> bool:
    """Whether a local file must not stand in for the module of this name."""
    return name in sys.stdlib_module_names or name in ("runner", "keras", "tensorflow", "numpy", "__main__")


def find_installed(name: str, folders: list[Path]) -> ModuleSpec | None:
    """Return the top-level module of this name that was installed into one of the folders, or None."""
    spec = PathFinder.find_spec(name, list(map(str, folders)))
    location = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    return spec if location and is_installed_by_pip(Path(location).resolve()) else None


def _find_importable(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """Yield every module that the source may import, also from inside its functions."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # reported, with its line, if the module is imported
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)
