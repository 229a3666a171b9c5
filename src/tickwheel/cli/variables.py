"""The variables of a jobs file. Values go into text that is parsed already, so none can change the file's structure."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from tickwheel.cli.yamltext import MAX_EXPANDED_CHARS, Block, Items
from tickwheel.errors import Invalid, TooLarge
from tickwheel.model.values import excerpt

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_USE = re.compile(r"(?<!\$)(\$+)\{\{(?:\s*+([^\s{}$]*+)\s*+\}\})?")
_AS_IN_A_SHELL = re.compile(rf"\$\{{({VARIABLE_NAME.pattern})\}}")
ONLY_TEXT = "a variable holds text; put quotes around a value that begins with { or ["
_ESCAPE = "to keep ${{ as text, write $${{"

Problem = tuple[int, str]
"""A line of the file, and what is wrong there."""


class Given(NamedTuple):
    value: str
    where: str
    """`--var`, or a file and its line."""


def unknown_variable(name: str, declared: Iterable[str]) -> str:
    by_lower = {each.lower(): each for each in declared}
    nearest = difflib.get_close_matches(name[:64].lower(), by_lower, n=1)
    advice = f"did you mean {by_lower[nearest[0]]!r}?" if nearest else "declare it under `variables`"
    return f"there is no variable {excerpt(name)}; {advice}"


def refuse_undeclared(given: Mapping[str, Given], declared: set[str]) -> None:
    """A misspelt name must not leave a default in force."""
    if wrong := [f"{each.where}: {unknown_variable(n, declared)}" for n, each in given.items() if n not in declared]:
        raise Invalid("\n".join(wrong))


class Variables:
    def __init__(self, file: str, given: Mapping[str, Given]) -> None:
        self._file = file
        self._given = given
        self._declared: Collection[str] = ()
        self.values: dict[str, str] = {}
        self.problems: dict[Problem, None] = {}
        """An ordered set, since a line that is merged into many jobs is met in each."""
        self.warnings: dict[Problem, None] = {}
        self._growth = 0
        self._filled: dict[int, int] = {}
        """By how much each list and mapping grew, by its id. An alias must not be filled in a second time."""

    def take_from(self, tree: Block) -> None:
        """Remove the file's `variables` and fill them in. A file without that key is left as it is."""
        if "variables" not in tree.lines:
            return
        declared = tree.pop("variables", None)
        if isinstance(declared, Block):
            self._declared = declared.lines
            for name, line in declared.lines.items():
                try:
                    self.values[name] = self._value(name, declared, line)
                except Invalid as error:
                    self.values[name] = ""
                    self.problems[line, f"variables.{name:.64}: {error}"] = None
        elif declared is not None:
            self.problems[tree.lines["variables"], "variables: should be lines of 'name: default'"] = None
            return
        self._fill(tree)

    def _value(self, name: str, declared: Block, line: int) -> str:
        if not VARIABLE_NAME.fullmatch(name):
            raise Invalid("a variable's name is up to 64 ASCII letters, digits, _ and -, a letter first")
        default, env = declared.as_typed(name), None
        if isinstance(entry := default, Block):
            if unknown := entry.lines.keys() - {"default", "env"}:
                raise Invalid(f"unknown field {excerpt(min(unknown))}; a variable has `default` and `env`")
            default, env = entry.as_typed("default"), entry.get("env")
            if "env" in entry.lines and not (isinstance(env, str) and env.isidentifier()):
                raise Invalid("env should be the name of an environment variable, such as REGION, without $")
        if not isinstance(default, str | None):
            raise Invalid(ONLY_TEXT)
        default = default and self._text(default, line)
        if name in self._given:
            return self._given[name].value
        if env and os.environ.get(env):  # CI systems set what they do not have to the empty text
            return os.environ[env]
        if default is None:
            ways = f"give --var {name}=VALUE or --vars FILE" + (f", or set {env}" if env else "")
            raise Invalid(f"has no value; {ways}")
        return default

    def _fill(self, node: Block | Items) -> None:
        if id(node) in self._filled:
            return self._grow(self._filled[id(node)])
        before = self._growth
        if isinstance(node, Block):
            for key, value in list(node.items()):
                node[key] = self._part(value, node.lines[key], is_script=key == "source")
                if node[key] == "":  # as if the field were left empty
                    del node[key]
        else:
            parts = [(self._part(value, line), line) for value, line in zip(node, node.lines, strict=True)]
            node[:], node.lines = [part for part, _ in parts if part != ""], [n for part, n in parts if part != ""]
        self._filled[id(node)] = self._growth - before
        return None

    def _part(self, value: Block | Items | str, line: int, *, is_script: bool = False) -> object:
        if not isinstance(value, str):
            self._fill(value)
            return value
        if "${" not in value:
            return value
        for name in () if is_script else _AS_IN_A_SHELL.findall(value):
            if name in self.values:
                self.warnings[line, f"${{{name}}} stays text; the variable is written ${{{{ {name} }}}}"] = None
        return self._text(value, line)

    def _text(self, text: str, line: int) -> str:
        def replace(use: re.Match[str]) -> str:
            pairs, is_use = divmod(len(use[1]), 2)
            if not is_use:
                return use[0][pairs:]
            if use[2] in self.values:
                self._grow(len(self.values[use[2]]))
                return "$" * pairs + self.values[use[2]]
            if use[2] in self._declared:
                self.problems[line, f"a default can use only the variables above it, and {use[2]} is not"] = None
            else:
                problem = unknown_variable(use[2], self._declared) if use[2] else "write a variable like ${{ name }}"
                self.problems[line, f"{problem} ({_ESCAPE})"] = None
            return use[0]

        return _USE.sub(replace, text)

    def _grow(self, chars: int) -> None:
        self._growth += chars
        if self._growth > MAX_EXPANDED_CHARS:
            raise TooLarge(f"{self._file}: variables expand it past the limit of {MAX_EXPANDED_CHARS >> 20} MiB")
