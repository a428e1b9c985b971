"""Importing plugins from a snapshot, so that edits to the originals never reach a run."""

import importlib
import importlib.abc
import linecache
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from runner.plugins.registry import ALL_REGISTRIES, Component, Registry
from runner.plugins.snapshot import Snapshot, SourceModule, find_installed


class _SnapshotFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves the snapshot's modules ahead of everything on `sys.path`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        module = self.snapshot.modules.get(name)
        if module is None:
            return None
        # `__file__` stays the original's, so that files kept beside a plugin are still found.
        spec = ModuleSpec(name, self, origin=str(module.original))
        spec.has_location = True
        if module.is_package:
            folder = module.original.parent if module.original.suffix == ".py" else module.original
            spec.submodule_search_locations = [str(folder)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        source = self.snapshot.modules[module.__name__]
        exec(compile(source.source, shown_name(source), "exec", dont_inherit=True), vars(module))


def shown_name(module: SourceModule) -> str:
    """Return the file that tracebacks are to quote: the original, unless that has changed."""
    is_current = module.original.is_file() and not module.is_edited()
    shown = str(module.original if is_current else module.copy or module.original)
    linecache.checkcache(shown)
    return shown


class _FallbackFinder(_SnapshotFinder):
    """Looks beside the plugins for a module that nothing else has found.

    The user's own joins the snapshot: it is imported by a computed name, which the source doesn't show. An installed
    one is imported from where it is.
    """

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        roots = self.snapshot.roots()
        if path is None and any((root / f"{name}.py").is_file() for root in roots):
            self.snapshot.follow(name, roots)
        return super().find_spec(name, path) or (find_installed(name, roots) if path is None else None)


class _LoadedPlugins:
    """The plugins that are loaded now.

    They stay until the next ones are loaded, since a returned model may still need them.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.finders = (_SnapshotFinder(snapshot), _FallbackFinder(snapshot))
        # What the calling program imported under the same names comes back afterwards.
        self.displaced_modules = {name: sys.modules.pop(name) for name in snapshot.modules if name in sys.modules}
        self.displaced_components = self._unregister()
        sys.meta_path.insert(0, self.finders[0])
        sys.meta_path.append(self.finders[1])

    def unload(self) -> None:
        """Remove the plugins, and bring back the modules and components that they displaced."""
        for finder in self.finders:
            sys.meta_path.remove(finder)
        self._unregister()
        for name in self.snapshot.modules:
            sys.modules.pop(name, None)
        sys.modules.update(self.displaced_modules)
        for registry, key, component in self.displaced_components:
            registry.users.setdefault(key, component)

    def _unregister(self) -> list[tuple[Registry, str, Component]]:
        modules = self.snapshot.modules
        files = {str(file) for module in modules.values() for file in (module.original, module.copy)}
        keys = [
            (registry, key) for registry in ALL_REGISTRIES for key, each in registry.users.items() if each.file in files
        ]
        return [(registry, key, registry.users.pop(key)) for registry, key in keys]


_loaded: list[_LoadedPlugins] = []


def unload_plugins() -> None:
    """Remove the modules and components of the loaded plugins, if there are any."""
    while _loaded:
        _loaded.pop().unload()


def load_plugins(snapshot: Snapshot, but: str | None = None) -> None:
    """Import the snapshot's plugins, in place of those loaded before. `but` is a script, which isn't to run yet."""
    unload_plugins()
    if snapshot.entries:
        _loaded.append(_LoadedPlugins(snapshot))
        for name in snapshot.entries:
            if name != but:
                importlib.import_module(name)
