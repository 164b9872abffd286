"""`python -m nbx info` and `python -m nbx selftest`."""

import argparse
import platform
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata

from nbx import selftest
from nbx.compiler import probes
from nbx.errors import TargetError
from nbx.targets import lookup

_PACKAGES = ("nbx", "numpy", "numba", "llvmlite", "numba-cuda", "cuda-bindings")


def _versions() -> str:
    found = (each for name in _PACKAGES for each in list(metadata.distributions(name=name))[:1])
    packages = ", ".join(f"{each.name} {each.version}" for each in found)
    return f"{packages}; Python {platform.python_version()} on {platform.platform()}"


def _targets() -> Iterator[tuple[str, str]]:
    for name in lookup.NAMES:
        try:
            for target in lookup.devices(name):
                yield str(target), target.summary()
                yield from (("", line) for line in probes.report(target))
        except TargetError as error:
            yield name, f"missing: {error.args[0]}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m nbx", description="Check nbx on this machine.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="list the targets, and say why any is missing")
    test = commands.add_parser("selftest", help="check a device's answers against the CPU's")
    test.add_argument("--target", required=True, help='such as "cuda", "cuda:1" or "rocm"')
    test.add_argument("--only", default="", help="run the checks whose names contain this text")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    print(_versions())
    if options.command == "info":
        for name, summary in _targets():
            print(f"{name:<11} {summary}")
        return 0
    checks = [check for check in selftest.checks() if options.only in check.name]
    if not checks:
        parser.error(f"no check has {options.only!r} in its name")
    try:
        target = lookup.get_target(options.target)
    except TargetError as error:
        parser.exit(2, f"{error.args[0]}\n")
    print(f"{target}: {target.summary()}")
    return 0 if selftest.run(checks, target) else 1


if __name__ == "__main__":
    sys.exit(main())
