"""Renders the stored results as a summary page and a page of full tables.

Each result appears once: on the summary page if `pages/headlines.toml` lists it, and otherwise in
its suite's table.
"""

import inspect
import textwrap
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from string import Template

from benchmarks.results import Result, Run
from benchmarks.suites import GROUPS, SUITES

RESULTS_FILE = Path("benchmarks/results.json")
SUMMARY_PAGE = Path("docs/benchmarks.md")
RESULTS_PAGE = Path("docs/benchmark-results.md")
_SOURCE_DIRECTORY = Path(__file__).with_name("pages")
_LINE_WIDTH = 100

SuiteTexts = dict[str, dict[str, str]]
"""Suite name → a result's label, or a glob pattern for labels → text."""


def write_pages(runs: dict[str, Run], root_directory: Path) -> None:
    for path, text in render_pages(runs).items():
        (root_directory / path).parent.mkdir(parents=True, exist_ok=True)
        (root_directory / path).write_text(text)


def render_pages(runs: dict[str, Run]) -> dict[Path, str]:
    headlines, reasons = (
        tomllib.loads((_SOURCE_DIRECTORY / f"{name}.toml").read_text())
        for name in ("headlines", "reasons")
    )
    return {
        SUMMARY_PAGE: render_summary_page(runs, headlines),
        RESULTS_PAGE: render_results_page(runs, headlines, reasons),
    }


def render_summary_page(runs: dict[str, Run], headlines: SuiteTexts) -> str:
    tables = {group: _render_headlines(group, runs, headlines) for group in GROUPS}
    template = Template((_SOURCE_DIRECTORY / "summary.md").read_text())
    return template.substitute(tables, targets=_render_missed_targets(runs))


def render_results_page(runs: dict[str, Run], headlines: SuiteTexts, reasons: SuiteTexts) -> str:
    blocks = [(_SOURCE_DIRECTORY / "results_introduction.md").read_text().strip()]
    for group, suites in GROUPS.items():
        blocks.append(f"## {group.capitalize()}")
        for name in suites:
            results = runs[name].results if name in runs else []
            blocks += _render_suite(name, results, headlines.get(name, {}))
            blocks += _render_reasons(results, reasons.get(name, {}))
    return "\n\n".join([*blocks, *_render_environments(runs)]) + "\n"


def _get_title(suite_name: str) -> str:
    return inspect.getdoc(SUITES[suite_name]).partition("\n")[0]


def _link_to_suite(suite_name: str, text: str) -> str:
    title = _get_title(suite_name).lower()
    anchor = "".join(character for character in title if character.isalnum() or character in " -")
    return f"[{text}]({RESULTS_PAGE.name}#{anchor.replace(' ', '-')})"


def _render_headlines(group: str, runs: dict[str, Run], headlines: SuiteTexts) -> str:
    selected = [
        (name, result)
        for name in GROUPS[group]
        if name in runs
        for result in runs[name].results
        if result.label in headlines.get(name, {})
    ]
    if not selected:
        return "Not measured yet."
    rows = [
        [_link_to_suite(name, headlines[name][result.label]), *_format_cells(result)]
        for name, result in selected
    ]
    provenance = f"Measured on {_list_revisions(result for _, result in selected)}."
    return f"{_render_table(rows)}\n\n{_wrap_paragraph(provenance)}"


def _list_revisions(results: Iterable[Result]) -> str:
    return " and ".join(sorted({result.revision for result in results}))


def _render_missed_targets(runs: dict[str, Run]) -> str:
    verdicts = {
        name: [result.meets_target for result in runs[name].results if result.format_target()]
        for name in SUITES
        if name in runs
    }
    met_count, target_count = sum(map(sum, verdicts.values())), sum(map(len, verdicts.values()))
    lines = [
        f"- {_link_to_suite(name, _get_title(name))}: {met.count(False)} of {len(met)}"
        for name, met in verdicts.items()
        if not all(met)
    ]
    total = f"{met_count} of the {target_count} results that have a target meet it."
    return "\n".join([f"{total} These suites miss some:\n", *lines]) if lines else total


def _render_suite(name: str, results: list[Result], headlines: dict[str, str]) -> Iterator[str]:
    title, _, method = inspect.getdoc(SUITES[name]).partition("\n\n")
    yield f"### {title}"
    yield from map(_wrap_paragraph, method.split("\n\n"))
    if not results:
        yield f"Not measured yet: run `make bench ARGS={name}`."
        return
    rows = [
        [result.label, *_format_cells(result)]
        for result in results
        if result.label not in headlines
    ]
    provenance = f"Measured by `make bench ARGS={name}` on {_list_revisions(results)}."
    if len(rows) < len(results):
        provenance += f" The headline results are in the [summary]({SUMMARY_PAGE.name})."
    yield _wrap_paragraph(provenance)
    if rows:
        yield _render_table(rows)


def _render_reasons(results: list[Result], reasons: dict[str, str]) -> Iterator[str]:
    """Yield each reason whose pattern matches a result that misses its target or loses."""
    labels = [each.label for each in results if each.meets_target is False or each.peer_wins]
    for pattern, reason in reasons.items():
        if any(fnmatchcase(label, pattern) for label in labels):
            yield _wrap_paragraph(reason)


def _render_environments(runs: dict[str, Run]) -> Iterator[str]:
    suite_names = defaultdict(list)
    for name, run in runs.items():
        suite_names[run.environment].append(f"`{name}`")
    yield "## Hardware and versions"
    for environment, names in suite_names.items():
        prefix = f"{', '.join(names)}: " if len(suite_names) > 1 else ""
        yield _wrap_paragraph(f"{prefix}{environment}.")


def _format_cells(result: Result) -> list[str]:
    verdicts = {True: ["met"], False: ["**missed**"], None: []}[result.meets_target]
    verdict = ", ".join(verdicts + ["peer wins"] * result.peer_wins)
    return [result.format_value(), result.format_target(), verdict, result.detail]


def _wrap_paragraph(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, break_on_hyphens=False, break_long_words=False)


def _render_table(rows: list[list[str]]) -> str:
    """Render a Markdown table, omitting the columns that are empty in every row."""
    header = ["Measurement", "Result", "Target", "Verdict", "Details"]
    columns = [index for index in range(len(header)) if any(row[index] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    cells = ((line[index].replace("|", r"\|") for index in columns) for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
