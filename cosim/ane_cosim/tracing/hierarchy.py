"""Which signals some Verilog has, so that a user's own module costs only the probes inside it."""

import re
from collections.abc import Mapping

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_MODULE = re.compile(r"\bmodule\s+(\w+)(.*?)\bendmodule\b", re.DOTALL)
_INSTANCE = re.compile(r"^\s*(\w+)\s+(\w+)\s*\(", re.MULTILINE)
_NAME = re.compile(r"(?<![.\w])\w+")


class SignalPaths:
    def __init__(self, files: Mapping[str, str]) -> None:
        self._texts = dict(_MODULE.findall(_COMMENT.sub("", "\n".join(files.values()))))
        self._scopes: dict[str, tuple[dict[str, str], set[str]]] = {}

    def _scope(self, module: str) -> tuple[dict[str, str], set[str]]:
        """Each instance's module, and every name that is used."""
        if module not in self._scopes:
            text = self._texts.get(module, "")
            instances = {name: kind for kind, name in _INSTANCE.findall(text)}
            self._scopes[module] = instances, set(_NAME.findall(text))
        return self._scopes[module]

    def has(self, module: str, *paths: str) -> bool:
        for path in paths:
            *instances, signal = path.split(".")
            inner = module
            for instance in instances:
                inner = self._scope(inner)[0].get(instance, "")
            if signal not in self._scope(inner)[1]:
                return False
        return True
