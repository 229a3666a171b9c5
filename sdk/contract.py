"""A contract for `lint-imports`: what the SDK ships imports only what the SDK ships or depends on."""

import re
import sys
import tomllib
from pathlib import Path

from importlinter import Contract, ContractCheck, fields, output


def _is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


class SdkImports(Contract):
    optional = fields.ListField(subfield=fields.StringField())
    """Each is `MODULE -> PACKAGE`: an import that is reached only where the application has that package."""

    def check(self, graph, verbose):
        project = tomllib.loads(Path(__file__).with_name("pyproject.toml").read_text())
        parts = [f"tickwheel.{part}" for part in project["tool"]["tickwheel-sdk"]["parts"]]
        needs = [re.match(r"[\w-]+", each)[0].replace("-", "_") for each in project["project"]["dependencies"]]
        optional = [pair.split(" -> ") for pair in self.optional]

        def is_shipped(module):
            return module == "tickwheel" or any(_is_within(module, part) for part in parts)

        def is_allowed(importer, imported):
            if is_shipped(imported) or imported in sys.stdlib_module_names or imported in needs:
                return True
            return any(_is_within(importer, module) and imported == package for module, package in optional)

        wrong = [
            f"{importer} imports {imported}"
            for importer in sorted(filter(is_shipped, graph.modules))
            for imported in sorted(graph.find_modules_directly_imported_by(importer))
            if not is_allowed(importer, imported)
        ]
        return ContractCheck(kept=not wrong, metadata={"wrong": wrong})

    def render_broken_contract(self, check):
        for line in check.metadata["wrong"]:
            output.print_error(f"{line}, which tickwheel-sdk does not have")
