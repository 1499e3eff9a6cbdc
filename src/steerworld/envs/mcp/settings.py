"""The options of an ENV that is an MCP server."""

from dataclasses import dataclass

from steerworld.core.errors import require
from steerworld.core.serialisation import check_types, require_range

PREFIX = "mcp:"


@dataclass(frozen=True, kw_only=True)
class McpSettings:
    """What may be done to a live MCP server, and how it is reset and read."""

    allow_writes: bool = False
    """Call the tools that may write too. Those are all that are neither marked `readOnlyHint` nor among `reads`."""
    reads: tuple[str, ...] = ()
    """The tools that only read, though the server does not say so."""
    skip: tuple[str, ...] = ()
    """The tools that are never called."""
    reset: str = ""
    """A shell command that puts the server's data back as it was. It runs before each episode."""
    restart: bool = True
    """Start the server, or connect to it, again for each episode."""
    state: str = ""
    """A shell command that prints the server's data as JSON. Without one, the reading tools are asked for it."""
    survey_calls: int = 200
    """The most calls with which the reading tools are asked for the state. With 0 they are not."""
    tasks: str = ""
    """A task file. Without one, episodes have no goal."""
    spec: str = ""
    """A spec file, by which the tasks that have a condition are judged."""
    timeout: float = 30.0
    start_timeout: float = 60.0
    """The seconds that the server may take to start, and that a shell command may take."""
    token_variable: str = "STEERWORLD_MCP_TOKEN"
    """The environment variable that holds the bearer token for a URL."""

    def __post_init__(self) -> None:
        check_types(self)
        require_range(self, 0, "timeout", "start_timeout", strict=True, most=86400)
        require_range(self, 0, "survey_calls")
        require(not self.spec or bool(self.tasks), "env.spec judges tasks; give them too, as env.tasks=FILE.")
