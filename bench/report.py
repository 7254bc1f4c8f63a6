"""Prints the measurements and performance targets as text or as JSON."""

import json
import os
import platform
import sqlite3
from dataclasses import asdict, dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from typing import Literal

import psutil
from rich import box
from rich.console import Console
from rich.table import Table

Measurements = dict[str, float]

_LIBRARIES = {"aiohttp", "uvloop", "APScheduler", "dbos", "SQLAlchemy", "moto"}


@dataclass(frozen=True)
class BenchTarget:
    name: str
    value: float
    bound: Literal["at most", "under", "at least"]
    limit: float
    binding: bool = True
    """If False, the target is only a goal, and missing it does not fail the benchmark run."""

    @property
    def is_met(self) -> bool:
        return {
            "at most": self.value <= self.limit,
            "under": self.value < self.limit,
            "at least": self.value >= self.limit,
        }[self.bound]

    def __str__(self) -> str:
        expected = f"{'target' if self.binding else 'goal'}: {self.bound} {_format_number(self.limit)}"
        return f"{'met' if self.is_met else 'MISSED':<7}{self.name}: {_format_number(self.value)} ({expected})"


@dataclass(frozen=True)
class Section:
    title: str
    columns: dict[str, Measurements]
    targets: list[BenchTarget]
    note: str


def _describe_machine() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "processor": f"{os.cpu_count()} x {models[0] if models else platform.machine()}",
        "memory": f"{psutil.virtual_memory().total / 1e9:.1f} GB",
        "system": f"{platform.system()} {platform.release()}",
        "load before the run": f"{os.getloadavg()[0]:.2f}",
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
        **{
            distribution.name: distribution.version
            for distribution in distributions()
            if distribution.name in _LIBRARIES
        },
    }


@dataclass
class BenchReport:
    machine: dict[str, str] = field(default_factory=_describe_machine)
    sections: list[Section] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)

    @property
    def has_passed(self) -> bool:
        targets = [target for section in self.sections for target in section.targets]
        return not self.broken and all(target.is_met for target in targets if target.binding)

    def to_json(self) -> str:
        sections = [
            asdict(section) | {"targets": [asdict(target) | {"met": target.is_met} for target in section.targets]}
            for section in self.sections
        ]
        return json.dumps(asdict(self) | {"sections": sections, "passed": self.has_passed}, indent=2)

    def print_text(self) -> None:
        console = Console(markup=False, highlight=False, width=110)
        console.print("Machine: " + ", ".join(f"{name} {value}" for name, value in self.machine.items()))
        for section in self.sections:
            console.print(f"\n{section.title}", style="bold")
            console.print(section.note, style="dim")
            console.print(_build_table(section.columns))
            for target in section.targets:
                console.print(str(target), style="green" if target.is_met else "red")
        for name, error in self.broken.items():
            console.print(f"\nBROKEN {name}: {error}", style="red")


def _build_table(columns: dict[str, Measurements]) -> Table:
    table = Table("", box=box.SIMPLE_HEAD)
    for heading in columns:
        table.add_column(heading, justify="right")
    for name in dict.fromkeys(name for metrics in columns.values() for name in metrics):
        table.add_row(name, *(_format_number(metrics[name]) if name in metrics else "" for metrics in columns.values()))
    return table


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
