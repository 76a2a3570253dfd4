"""The lock files cover what pyproject.toml asks for, with hashes, and agree with each other."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GROUPS = PYPROJECT["dependency-groups"]
SERVE = PYPROJECT["project"]["dependencies"] + GROUPS["build"]
EXTRAS = [
    requirement for extra in PYPROJECT["project"]["optional-dependencies"].values() for requirement in extra
]
REQUIREMENTS = {
    "serve": SERVE,
    "container": SERVE + EXTRAS,
    "dev": SERVE + EXTRAS + GROUPS["dev"],
    "floors": SERVE + GROUPS["floors"],
    "benchmarks": SERVE + EXTRAS + GROUPS["benchmarks"],
}


def read_entries(lock):
    text = (ROOT / "requirements" / f"{lock}.txt").read_text().replace("\\\n", "")
    return [line for line in text.splitlines() if not line.startswith("#")]


def read_pins(lock):
    return {tuple(entry.split()[0].split("==")) for entry in read_entries(lock)}


@pytest.mark.parametrize("lock", REQUIREMENTS)
def test_lock_pins_every_dependency(lock):
    for requirement in map(Requirement, REQUIREMENTS[lock]):
        versions = [
            version for name, version in read_pins(lock) if name == canonicalize_name(requirement.name)
        ]
        assert versions, f"{requirement.name} is not in {lock}.txt: run scripts/lock"
        assert all(version in requirement.specifier for version in versions)


@pytest.mark.parametrize("lock", REQUIREMENTS)
def test_lock_has_hashes_and_works_with_any_index(lock):
    for entry in read_entries(lock):
        assert "--hash=sha256:" in entry
        assert "://" not in entry


@pytest.mark.parametrize("lock", ["serve", "container"])
def test_shipped_versions_are_the_tested_ones(lock):
    assert read_pins(lock) <= read_pins("dev")


def test_every_dependency_has_a_floor_that_is_tested():
    tested = {(name, Version(version)) for name, version in read_pins("floors") | read_pins("dev")}
    for requirement in map(Requirement, PYPROJECT["project"]["dependencies"] + EXTRAS):
        floors = [Version(bound.version) for bound in requirement.specifier if bound.operator == ">="]
        assert floors and (canonicalize_name(requirement.name), floors[0]) in tested, requirement.name
