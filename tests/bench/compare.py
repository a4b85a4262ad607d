"""Measures fyke beside its peers and lower bounds, and prints Markdown. See docs/performance.md."""

import argparse
import contextlib
import os
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import chart
import counts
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
    parser.add_argument("--rounds", type=int, default=11, help="11 by default; fewer if slow")
    parser.add_argument("--seconds", type=float, default=1, help="of load in a round; 1 by default")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the results, as SVG")
    parser.add_argument("--counts", action="store_true",
                        help="count instructions and system calls by valgrind, in place of time")
    parser.add_argument("--without", metavar="WORD", action="append", default=[],
                        help="leave out the rows that have this in their name, such as Netty")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in COMPARISONS]:
        parser.error(f"no comparison is called {unknown[0]}. There are:\n{listing}")
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be above zero")
    if arguments.counts and arguments.chart:
        parser.error("--chart draws CPU time, which --counts does not measure")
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
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    os.sched_setaffinity(0, {machine.LOAD_CPU})  # Redis and the generator inherit it

    left_out = arguments.without + ([] if machine.netty_has_io_uring() else ["io_uring"])
    print(machine.describe())
    print(f"Medians (and quartiles) of rounds of {arguments.seconds:g} s.")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        redis = RedisServer(Path(folder))
        stack.callback(redis.stop)
        redis.start()
        setting = Setting(redis, arguments.seconds)
        results = {}
        for name in arguments.names or COMPARISONS:
            comparison = COMPARISONS[name].without(left_out)
            if arguments.counts:
                comparison = counts.counted(comparison)
            if not comparison.rows:
                continue
            began, rounds = time.monotonic(), min(arguments.rounds, comparison.most_rounds)
            results[name] = measure(comparison, setting, rounds)
            redis.call("FLUSHALL")
            print(f"\n{report.table(comparison, results[name])}")
            print(f"\n`{name}`: {rounds} rounds, in {time.monotonic() - began:.0f} s.", flush=True)
    if arguments.chart:
        arguments.chart.write_text(chart.svg(results))


if __name__ == "__main__":
    main()
