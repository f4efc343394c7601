"""Maps the top-level configs/ folder into the package; the rest is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

configs = ["graphgym_ext.configs"]
configs += [f"graphgym_ext.configs.{name}" for name in find_namespace_packages("configs")]

setup(
    packages=find_namespace_packages(include=["graphgym_ext*"], exclude=["*.__pycache__"])
    + configs,
    package_dir={"graphgym_ext.configs": "configs"},
    package_data={"": ["py.typed", "*.yaml", "*.txt", "*.html", "*.j2", "*.css", "*.js"]},
)
