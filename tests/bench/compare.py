"""Measures fyke beside its peers and lower bounds, and prints Markdown. See docs/performance.md."""

import argparse
import contextlib
import os
import resource
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import chart
import machine
import report
from comparisons import COMPARISONS, Comparison
from loads import LoadError
from measures import Sample, Setting
from support import RedisServer


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:16}{each.title}" for name, each in COMPARISONS.items())
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=",
        epilog=f"comparisons:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="COMPARISON", help="all of them by default")
    parser.add_argument("--rounds", type=int, default=11, help="11 by default")
    parser.add_argument("--seconds", type=float, default=1, help="of load in a round; 1 by default")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the results, as SVG")
    parser.add_argument("--without", metavar="WORD", action="append", default=[],
                        help="leave out the rows that have this in their name, such as Netty")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in COMPARISONS]:
        parser.error(f"no comparison is called {unknown[0]}. There are:\n{listing}")
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be above zero")
    return arguments


@contextlib.contextmanager
def blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except LoadError as error:
        sys.exit(f"{name} failed: {error}")


def measure(comparison: Comparison, setting: Setting, rounds: int) -> dict[str, list[Sample]]:
    """Every round samples each row once, in alternating order so that no row is always late."""
    names = list(comparison.rows)
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    with contextlib.ExitStack() as stack:
        samplers = {}
        for name in names:
            with blamed_on(name):
                samplers[name] = stack.enter_context(comparison.rows[name].prepare(setting))
        for _ in range(rounds):
            for name in names:
                with blamed_on(name):
                    samples[name].append(samplers[name]())
            names.reverse()
    return samples


def main() -> None:
    arguments = parse_arguments()
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    os.sched_setaffinity(0, {machine.LOAD_CPU})  # Redis and the generator inherit it

    print(machine.describe())
    print(f"Medians (and quartiles) of {arguments.rounds} rounds of {arguments.seconds:g} s.")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        redis = RedisServer(Path(folder))
        stack.callback(redis.stop)
        redis.start()
        setting = Setting(redis, arguments.seconds)
        results = {}
        for name in arguments.names or COMPARISONS:
            comparison = COMPARISONS[name].without(arguments.without)
            results[name] = measure(comparison, setting, arguments.rounds)
            print(f"\n{report.table(comparison, results[name])}", flush=True)
    if arguments.chart:
        arguments.chart.write_text(chart.svg(results))


if __name__ == "__main__":
    main()
