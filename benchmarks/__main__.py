"""Runs benchmark suites, stores their results, and regenerates the benchmark pages in docs/."""

import argparse
import os
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

from benchmarks import REPOSITORY, report, results
from benchmarks.harness import Options, start_context
from benchmarks.suites import GROUPS, SUITES

_PAGES_ONLY = "page"
_SUITE_LISTING = "\n".join(f"{group}: {' '.join(suites)}" for group, suites in GROUPS.items())


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "make bench ARGS=",
        description=f"{__doc__}\n\n{_SUITE_LISTING}\n{_PAGES_ONLY}: only regenerate the pages",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "selectors",
        nargs="*",
        default=["speed", "accuracy"],
        metavar="SUITE[:CASE,...]",
        help="a group, a suite, or some cases of a suite, as in large:pol,protein (speed accuracy)",
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("GPSERVE_TEST_DATA", REPOSITORY / "data"),
        help="the directory of data sets (GPSERVE_TEST_DATA, else data/)",
    )
    parser.add_argument(
        "--output", type=Path, default=REPOSITORY, help="the root directory for results and pages"
    )
    parser.add_argument(
        "--release",
        default=Options.release,
        help="the commit, or the path of a checkout, to compare with (%(default)s)",
    )
    parser.add_argument("--kills", type=int, default=Options.kill_count, help="(%(default)s)")
    parser.add_argument(
        "--soak-seconds", type=float, default=Options.soak_seconds, help="(%(default)s)"
    )
    arguments = parser.parse_args(argv)
    for selector in arguments.selectors:
        if (name := selector.partition(":")[0]) not in {*SUITES, *GROUPS, _PAGES_ONLY}:
            parser.error(f"unknown suite {name!r}. Choose from:\n{_SUITE_LISTING}")
    return arguments


def run_suite(name: str, options: Options, results_file: Path) -> bool:
    """Run one suite and store its results, also those before an error. Return True on success."""
    print(name, flush=True)
    start, revision, measured = time.perf_counter(), results.describe_revision(), []
    succeeded = False
    try:
        with start_context(options) as context:
            for result in SUITES[name](context):
                verdict = "  MISSED" if result.meets_target is False else ""
                outcome = f"{result.format_value()} {result.format_target()}{verdict}"
                print(f"  {result.label}: {outcome}  [{result.detail}]", flush=True)
                measured.append(replace(result, revision=revision))
        succeeded = bool(measured)
        if not measured:
            print(f"{name} has no case among {options.cases}.", file=sys.stderr)
    except FileNotFoundError as error:
        print(f"{error}\n{report.RESULTS_PAGE} lists what the suites need.", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    finally:
        if measured:
            run = results.Run(measured, results.describe_environment())
            is_partial = bool(options.cases) or not succeeded
            results.save_run(results_file, name, run, is_partial)
    print(f"  took {time.perf_counter() - start:.0f} s", flush=True)
    return succeeded


def main(argv: list[str]) -> None:
    arguments = parse_arguments(argv)
    results_file, failed_suites = arguments.output / report.RESULTS_FILE, []
    for selector in arguments.selectors:
        name, _, case_list = selector.partition(":")
        options = Options(
            arguments.data,
            cases=tuple(filter(None, case_list.split(","))),
            release=arguments.release,
            kill_count=arguments.kills,
            soak_seconds=arguments.soak_seconds,
        )
        for suite_name in () if name == _PAGES_ONLY else GROUPS.get(name, [name]):
            if not run_suite(suite_name, options, results_file):
                failed_suites.append(suite_name)
    report.write_pages(results.load_runs(results_file), arguments.output)
    if failed_suites:
        sys.exit(f"These suites failed, and keep their earlier results: {' '.join(failed_suites)}")


if __name__ == "__main__":
    main(sys.argv[1:])
