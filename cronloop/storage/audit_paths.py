"""The paths that an audit was loaded from, and the CLI commands that refer to them."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from cronloop import resources
from cronloop.loaders.builder import SearchPaths, SourceLocation
from cronloop.loaders.paths import exists
from cronloop.model import DAY, InputError, Mesh, Policy, join_shell_arguments
from cronloop.storage import history
from cronloop.storage.state_directory import StateDirectory

type OptionalPath = str | Path | None
EXAMPLE_NOTES = {
    "aug2": "This is the Aug 2 example: a synthetic reconstruction, not a real install.",
    "agents": "This is the agents example: a synthetic quarter, not a real install.",
}
_MIN_HOURLY_COLLECT_RECORD_COUNT = 1000  # this many within two days need an hourly collect


@dataclass(frozen=True)
class AuditPaths:
    """An audit's source, config and state directory. All are None for a DataFrame."""

    location: SourceLocation | None = None
    search_paths: SearchPaths | None = None
    state_directory: StateDirectory | None = None
    config_path: Path | None = None
    as_of: str | date | None = None  # as the caller passed it

    @property
    def example_name(self) -> str:
        """The name of the bundled example that is the source, or ""."""
        root = self.location and self.location.root
        return next(
            (name for name, path in resources.EXAMPLE_DIRECTORIES.items() if path == root), ""
        )

    @property
    def example_note(self) -> str:
        return EXAMPLE_NOTES.get(self.example_name, "")

    @property
    def source_argument(self) -> str | None:
        """The source as a command-line argument."""
        if self.location is None:
            return None
        return self.example_name or str(self.location.source)

    @property
    def open_options(self) -> dict[str, str]:
        """The non-default arguments of `Audit.open`, other than the source."""
        arguments = {"as_of": self.as_of, "config": self.config_path}
        if (
            self.state_directory
            and self.location
            and self.state_directory.path != get_default_state_directory(self.location)
        ):
            arguments["state"] = self.state_directory.path
        return {name: str(value) for name, value in arguments.items() if value}

    def format_command(self, subcommand: str, *options: str) -> tuple[str, ...]:
        """Return the shell command that runs `subcommand` on this source from any directory.

        The result is a 1-tuple, or an empty tuple if there is no source.
        """
        if not self.source_argument:
            return ()
        arguments = self.open_options
        if subcommand == "collect":
            arguments.pop("as_of", None)
        if self.example_name and "--record" in options:
            arguments.setdefault(
                "state", f"reports/{self.example_name}-state".replace("aug2", "example")
            )
        common_options = [
            f"--{name.replace('_', '-')}={value}" for name, value in arguments.items()
        ]
        program = resources.get_cronloop_argv(for_crontab=subcommand == "collect")
        return (
            join_shell_arguments(
                *program, subcommand, self.source_argument, *options, *common_options
            ),
        )

    def format_collect_crontab_line(self, mesh: Mesh, policy: Policy) -> str | None:
        """Return a crontab line for `cronloop collect` if the scheduler prunes needed runs.

        Returns None if drift detection has enough history, or if runs are already collected.
        """
        is_collected = (
            not self.state_directory
            or self.example_name
            or exists(self.state_directory.resolve_read_path(history.HISTORY_FILE))
        )
        if is_collected or not history.is_run_pruning_active_or_imminent(mesh, policy):
            return None
        is_high_volume = (
            len(mesh.records) >= _MIN_HOURLY_COLLECT_RECORD_COUNT
            and mesh.end - mesh.start < 2 * DAY
        )
        hour_field = "*" if is_high_volume else "3"
        (command,) = self.format_command("collect")
        return f"17 {hour_field} * * * " + command.replace("%", r"\%")

    def require_writable_directory(self) -> StateDirectory:
        """Return the state directory, raising InputError if it is absent or in an example."""
        example_paths = resources.EXAMPLE_DIRECTORIES.values()
        if self.state_directory is None or any(
            map(self.state_directory.path.is_relative_to, example_paths)
        ):
            raise InputError(
                "This source has no state directory of its own to record "
                "in. Name one with `state=`."
            )
        return self.state_directory


def get_default_state_directory(location: SourceLocation) -> Path:
    """Return the default state directory. A single-file source gets its own subdirectory."""
    directory = location.state_directory or location.root / "workspace" / "cron"
    return directory if location.source == location.root else directory / location.source.name
