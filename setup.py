"""Installs `api/` as `saturant`, and each other package at the top as `saturant.NAME`."""

from setuptools import find_packages, setup

found = find_packages(exclude=["benchmarks", "benchmarks.*", "tests", "tests.*"])
names = {x: f"saturant.{x}".replace("saturant.api", "saturant", 1) for x in found}
setup(packages=[*names.values()], package_dir={names[x]: x for x in found if "." not in x})
