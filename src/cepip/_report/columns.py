"""What the saved tables hold, and what their columns mean. The words are in `columns.toml`."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def _entries() -> dict[str, dict[str, Any]]:
    return tomllib.loads(files(__package__).joinpath("columns.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Topic:
    """A kind of table. Its descriptions are empty where the key has none."""

    name: str

    @classmethod
    def of(cls, label: str, key: str, kind: str) -> "Topic":
        """Return that of a result's table, whose label may begin with the key that the user chose."""
        table = kind if label == key else label.removeprefix(f"{key}_")
        if (kind, table) == ("screen", "pairs"):
            return cls("screen")
        return cls(own if (own := f"{kind}_{table}") in _entries() else table)

    @property
    def about(self) -> str:
        """What the table holds."""
        return _entries().get(self.name, {}).get("about", "")

    def meaning(self, column: str) -> str:
        """Say what a column holds."""
        entry = _entries().get(self.name, {})
        sources = (entry, _entries().get(entry.get("like", ""), {}), _entries()["any"])
        return next((source["columns"][column] for source in sources if column in source.get("columns", ())), "")
