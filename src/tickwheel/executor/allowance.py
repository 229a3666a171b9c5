"""The `allow` setting: which scripts, commands and HTTP hosts an executor accepts. By default, none."""

import re
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field

from tickwheel.errors import Invalid
from tickwheel.model.values import excerpt


@dataclass(frozen=True)
class Interpreter:
    program: str
    suffix: str
    options: tuple[str, ...] = ()


INTERPRETERS = {
    "shell": Interpreter("bash", ".sh"),
    "python": Interpreter(sys.executable, ".py", ("-u",)),
    "node": Interpreter("node", ".js"),
    "php": Interpreter("php", ".php"),
    "powershell": Interpreter("pwsh", ".ps1", ("-NoProfile", "-NonInteractive", "-Command")),
}
_HOST = re.compile(r"http:((?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")


@dataclass
class Allowance:
    languages: set[str] = field(default_factory=set)
    command: bool = False
    hosts: list[tuple[str, int | None]] = field(default_factory=list)

    def covers(self, host: str, port: int | None) -> bool:
        return any(
            (host.endswith(name[1:]) if name.startswith("*.") else host == name) and only_port in (None, port)
            for name, only_port in self.hosts
        )


def read_allowance(words: Iterable[str]) -> Allowance:
    allowance = Allowance()
    for word in map(str.lower, words):
        if word == "command":
            allowance.command = True
        elif word in ("script", "scripts"):
            allowance.languages |= {name for name, known in INTERPRETERS.items() if shutil.which(known.program)}
        elif (language := word.removeprefix("script:")) in INTERPRETERS:
            if not shutil.which(program := INTERPRETERS[language].program):
                raise Invalid(f"allow: {language} scripts need {program}, which is not on the PATH")
            allowance.languages.add(language)
        elif host := _HOST.fullmatch(word):
            allowance.hosts.append((host[1].strip("[]"), int(host[2]) if host[2] else None))
        elif word.startswith("http"):
            raise Invalid(f"allow: {excerpt(word)} names no host; write http:api.example.com or http:10.0.0.5:8000")
        else:
            choices = ", ".join(["command", "http:HOST", "script", *INTERPRETERS])
            raise Invalid(f"allow: {excerpt(word)} is not known; choose from {choices}")
    return allowance
