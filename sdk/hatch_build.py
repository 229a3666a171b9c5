"""Takes the SDK's files from the repository's one source tree. An sdist carries its own copy of them."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class TakeSources(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            raise RuntimeError("tickwheel-sdk cannot be editable: it has no sources of its own. Leave out -e")
        here = Path(self.root)
        top = here if (here / "PKG-INFO").exists() else here.parent
        package = top / "src" / "tickwheel"
        if not package.is_dir():
            raise RuntimeError(f"{package} is missing: build tickwheel-sdk in a whole checkout, or from its sdist")
        if self.target_name == "sdist":
            destination, licence = "src/tickwheel", "LICENSE"
        else:
            destination, licence = "tickwheel", f"tickwheel_sdk-{self.metadata.version}.dist-info/licenses/LICENSE"

        parts = self.metadata.config["tool"]["tickwheel-sdk"]["parts"]
        files = {package / "py.typed": f"{destination}/py.typed"}
        if top != here:  # an sdist has it where the builder finds it by itself
            files[top / "LICENSE"] = licence
        for path in sorted([*package.rglob("*.py"), *package.rglob("*.pyi")]):
            name = path.relative_to(package)
            if Path(name.parts[0]).stem in parts:
                files[path] = f"{destination}/{name.as_posix()}"
        build_data["force_include"].update({str(path): name for path, name in files.items()})
