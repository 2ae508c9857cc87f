"""Lets a checkout be imported as the wheel is laid out.

The wheel has `app`, `workers` and `migrations` inside the `epochal` package, where they cannot
clash with a user's own. An editable install links them there, which type checkers follow too.
"""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LinkServicePackages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, object]) -> None:
        if version != "editable":
            return
        for source, destination in self.build_config.sources.items():
            link = Path(self.root, destination)
            if not link.exists():
                link.symlink_to(Path("..", source), target_is_directory=True)
