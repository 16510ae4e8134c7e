"""Experiments as tables, as a progress bar, and as CSV."""

import csv
import io
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import astuple

from ...core.experiments.state import ExperimentState
from ...core.experiments.statistics import FEWEST_PAIRS, Interval, mean
from ...core.harness.state import short_id
from ...core.rounding import percent, points, rounded, significant
from ...core.text import counted, one_line
from ...projections.experiments import (
    ArmResult,
    Attempt,
    Comparison,
    Contrast,
    Experiment,
    progress,
)
from .ablation import effect_table, effects_finding, effects_remarks
from .events import dollars, local_time
from .screen import Line, Output, Span, escaped, status, table

_BAR = 24
_MAX_TASK_ROWS = 50
_CURVE_PARTS = 10
_MAX_LEAKS = 10
_FATES = {"unchanged": "made no edit", "error": "ended in an error", "budget": "ran out of budget"}
# What a spreadsheet would take for the start of a formula, in narrow and wide forms.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


class ProgressBar:
    """Where there is no terminal, it writes a line for each tenth."""

    def __init__(self, screen: Output, clock: Callable[[], float] = time.monotonic) -> None:
        self._screen, self._tenths = screen, 0
        self._clock = clock
        # When it was first shown, and the attempts that were scored by then.
        self._began: tuple[float, int] | None = None

    def show(self, state: ExperimentState) -> None:
        scored, planned = progress(state)
        filled, tenths = _BAR * scored // planned, 10 * scored // planned
        passed = sum(result.score == 1 for result in state.results.values())
        errors = sum(result.outcome == "error" for result in state.results.values())
        line = f"[{'#' * filled:.<{_BAR}}] {scored}/{planned}, {passed} passed, "
        line += f"{counted(errors, 'error')}, " if errors else ""
        line += _spent(state.tokens, state.cost)
        since, before = self._began = self._began or (self._clock(), scored)
        if before < scored < planned:
            left = (self._clock() - since) * (planned - scored) / (scored - before)
            line += f", about {_roughly(left)} left"
        if self._screen.live:
            self._screen.show_transient(line)
        elif tenths > self._tenths:
            self._screen.say(line)
        self._tenths = tenths


def experiment_table(experiments: Sequence[Experiment]) -> list[Line]:
    rows: Iterator[Line] = (
        [e.id, e.kind, status(e.status), local_time(e.started), dollars(e.cost), finding(e)]
        for e in experiments
    )
    return table(("ID", "KIND", "STATUS", "STARTED", "COST", "FINDING"), rows)


def experiment_lines(found: Experiment) -> Iterator[Line]:
    size = f"{size_of(found)} x {counted(found.repeats, 'repeat')}"
    yield [
        Span(found.id, "bold"),
        f"  {found.kind} of {size} on {found.model}  ",
        status(found.status),
    ]
    if found.kind != "bisect" and any(arm.scored or arm.unscored for arm in found.arms):
        yield []
        yield from _task_table(found)
    yield []
    yield from table(
        ("HARNESS", "PASSED", "PASS RATE (95%)", "MEAN SCORE", "TOKENS", "COST"),
        (_arm_row(found, arm) for arm in (found.training, *found.arms) if arm),
    )
    if found.effects:
        yield []
        yield from effect_table(found.effects)
    if found.curve:
        yield []
        yield from _curve_table(found.curve)
    if any(run.harness_digest for run in found.runs):
        yield []
        yield from _run_table(found)
    if found.runs and found.costs:
        yield []
        yield from _cost_table(found)
    yield []
    yield [Span(finding(found), "bold")]
    yield from ([remark] for remark in remarks(found))
    yield [Span(f"In all: {_spent(found.tokens, found.cost)}", "dim")]
    if found.version:
        yield [Span(provenance(found), "dim")]


def contrast_lines(found: Contrast) -> Iterator[Line]:
    rows: Iterator[Line] = (
        [id_, model, arm.name, *_figures(arm)]
        for id_, model, arm in zip(found.experiments, found.models, found.arms, strict=True)
    )
    scores = ("PASSED", "PASS RATE (95%)", "MEAN SCORE", "TOKENS", "COST")
    yield from table(("EXPERIMENT", "MODEL", "HARNESS", *scores), rows)
    paired, (first, second) = found.comparison, found.experiments
    said = {"helps": "does better than", "harms": "does worse than"}
    than = said.get(paired.verdict or "", "is not shown to differ from")
    yield []
    yield [Span(f"{second} {than} {first}: {_effect(paired)}", "bold")]
    yield from ([remark] for remark in _paired_remarks(paired))


def size_of(found: Experiment) -> str:
    if found.test:
        return f"{found.tasks} training and {counted(len(found.test.tasks), 'test task')}"
    return counted(found.tasks, "task")


def provenance(found: Experiment) -> str:
    digests = {
        "tasks": found.tasks_digest,
        "test tasks": found.test and found.test.tasks_digest,
        "harness": found.harness_digest,
    }
    known = (f"{name} {digest[:12]}" for name, digest in digests.items() if digest)
    return ", ".join((f"refold {found.version}", f"seed {found.seed}", *known))


def finding(found: Experiment) -> str:
    so_far = "" if found.status == "done" else f"So far ({found.scored} of {found.planned}): "
    if paired := found.comparison:
        if paired.verdict is None:
            name = short_id(paired.refinement)
            return f"{so_far}{name} has no verdict: the model was never shown it"
        if gate := paired.gate:
            outcome = "passed the gate" if gate.outcome == "passed" else "is undecided"
            wealth = significant(gate.wealth, 3, (1, gate.threshold))
            return (
                f"{so_far}{short_id(paired.refinement)} {outcome} after "
                f"{counted(gate.tasks, 'task')}: {points(paired.difference, 1)} points, "
                f"evidence {wealth} of the {gate.threshold} needed"
            )
        verdict = "is inconclusive" if paired.verdict == "inconclusive" else paired.verdict
        return f"{so_far}{short_id(paired.refinement) or 'Learning'} {verdict}: {_effect(paired)}"
    if found.effects:
        return so_far + effects_finding(found.effects)
    if found.culprit:
        sure = "may be" if found.doubt else "is"
        return f"{short_id(found.culprit)} {sure} the first bad refinement of {found.candidates}"
    if found.kind == "bisect" and found.status == "done":
        return "No drop to look for: the last harness does no worse than the first"
    if found.kind == "eval" and not found.test and (arm := found.arms[0]).scored:
        score = rounded(arm.score or 0, 3)
        partly = "" if arm.score == arm.pass_rate else f", and the mean score is {score}"
        return f"{so_far}{_rate(arm.pass_rate, arm.interval)} pass{partly}"
    return "No result yet"


def remarks(found: Experiment) -> Iterator[str]:
    if paired := found.comparison:
        yield from _paired_remarks(paired)
    if found.effects:
        yield from effects_remarks(found.effects)
    yield from _learning_remarks(found)
    if found.kind == "bisect" and found.status == "done" and not found.culprit:
        yield "If the tasks passed at some time between the two, name that with --good."
    if found.doubt:
        yield f"Doubtful: {found.doubt}. Run it again with a higher --repeat."
    if tampered := sum(bool(attempt.tampering) for attempt in found.attempts):
        yield f"Tampering was undone or not believed in {counted(tampered, 'attempt')}; see --json."
    if late := sum(attempt.outcome == "check_timeout" for attempt in found.attempts):
        yield f"Scored 0 because the check timed out: {counted(late, 'attempt')}."
    if unscored := sum(arm.unscored for arm in (found.training, *found.arms) if arm):
        yield f"Left out for want of a score: {counted(unscored, 'attempt')}."


def _effect(paired: Comparison) -> str:
    low, high = (points(end, 0) for end in paired.interval)
    chance = "" if paired.p_value is None else f", p = {significant(paired.p_value, 2)}"
    return f"{points(paired.difference, 1)} points (95%: {low} to {high}){chance}"


def _paired_remarks(paired: Comparison) -> Iterator[str]:
    tasks = counted(paired.tasks, "task")
    yield f"Of {tasks}, {paired.better} did better with it and {paired.worse} worse."
    if not paired.gate and paired.better + paired.worse < FEWEST_PAIRS:
        yield f"A verdict takes at least {FEWEST_PAIRS} tasks that differ."
    if "runs" in paired.variation:
        yield "The interval counts the variation between tasks and between learning runs."
    yield from paired.caveats


def _learning_remarks(found: Experiment) -> Iterator[str]:
    if turns := sum(found.refinements.values()):
        fates = (f"{count} of {turns} {_FATES.get(o, o)}" for o, count in found.refinements.items())
        yield f"Refinements: {', '.join(fates)}."
    for outcome in ("held", "failed"):
        reasons = Counter(a.refine_detail for a in found.attempts if a.refine_outcome == outcome)
        for reason, count in reasons.most_common(1):
            yield f"{count} {outcome} because: {one_line(reason, 200)}"
    if found.test and (overlap := found.test.overlap):
        yield f"Not held out: the training tasks include test {_some_tasks(overlap)}."
    leaks = [(run.repeat, leak) for run in found.runs for leak in run.leaks]
    for repeat, leak in leaks[:_MAX_LEAKS]:
        quoted = (("prompt", leak.prompts), ("answer", leak.answers))
        what = " and ".join(f"the {part} of test {_some_tasks(ids)}" for part, ids in quoted if ids)
        lesson = f"{leak.entry} ({short_id(leak.refinement)}, repeat {repeat})"
        yield f"Possible leak: {lesson} quotes {what}."
    if more := len(leaks[_MAX_LEAKS:]):
        yield f"And {counted(more, 'more possible leak')}; --json has all."


def _some_tasks(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
    named = ", ".join(one_line(id_, 40) for id_ in ids[:3])
    return f"{'tasks' if len(ids) > 1 else 'task'} {named}{more}"


def arm_label(found: Experiment, arm: ArmResult) -> str:
    if found.kind == "bisect":
        return f"{arm.name}: after {short_id(arm.refinement)}" if arm.refinement else "0: before"
    if arm.refinement:
        return f"{arm.name} {short_id(arm.refinement)}"
    if found.test or found.kind == "ablate":
        return arm.name
    return arm.name if found.curve is None else "learning"


def as_csv(attempts: Sequence[Attempt]) -> str:
    text = io.StringIO()
    rows = (map(_as_cell, astuple(attempt)) for attempt in attempts)
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([Attempt.__struct_fields__, *rows])
    return text.getvalue()


def _as_cell(value: object) -> object:
    value = " ".join(value) if isinstance(value, tuple) else value
    return _as_text(value) if isinstance(value, str) else value


def _as_text(cell: str) -> str:
    cell = escaped(cell)
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA) or cell.startswith("\t") else cell


def _task_table(found: Experiment) -> Iterator[Line]:
    by_task = defaultdict[str, list[Attempt]](list)
    for attempt in found.attempts:
        if not (found.training and attempt.arm == found.training.name):
            by_task[attempt.task].append(attempt)
    # Where not all fit, those that went wrong matter most.
    tasks = list(by_task)
    if len(tasks) > _MAX_TASK_ROWS:
        tasks.sort(key=lambda task: all(attempt.score == 1 for attempt in by_task[task]))
    names = [arm.name for arm in found.arms]
    rows: Iterator[Line] = (
        [
            one_line(task, 40),
            *(_marks([a for a in by_task[task] if a.arm == name]) for name in names),
            next((one_line(a.detail or a.answer, 60) for a in by_task[task] if a.score != 1), ""),
        ]
        for task in tasks[:_MAX_TASK_ROWS]
    )
    heading = [name.upper() for name in names] if len(names) > 1 else ["PASSED"]
    yield from table(("TASK", *heading, "FIRST MISS"), rows)
    if more := len(tasks[_MAX_TASK_ROWS:]):
        yield [Span(f"and {counted(more, 'more task')}; --json and --csv have all", "dim")]


def _marks(attempts: Sequence[Attempt]) -> Span:
    scores = [attempt.score for attempt in attempts if attempt.score is not None]
    if not scores:
        return status(attempts[0].outcome) if attempts else Span("-")
    partly = f" ({rounded(mean(scores), 2)})" if any(0 < score < 1 for score in scores) else ""
    style = "green" if min(scores) == 1 else "red" if max(scores) == 0 else "yellow"
    return Span(f"{scores.count(1)}/{len(scores)}{partly}", style)


def _arm_row(found: Experiment, arm: ArmResult) -> Line:
    return [arm_label(found, arm), *_figures(arm)]


def _figures(arm: ArmResult) -> Line:
    return [
        *(f"{arm.passed}/{arm.scored}", _rate(arm.pass_rate, arm.interval)),
        *(
            "-" if arm.score is None else rounded(arm.score, 2),
            f"{arm.tokens:,}",
            dollars(arm.cost),
        ),
    ]


def _curve_table(curve: Sequence[float | None]) -> list[Line]:
    size, rows = -(-len(curve) // _CURVE_PARTS), []
    for start in range(0, len(curve), size):
        part = curve[start : start + size]
        if scores := [score for score in part if score is not None]:
            span = f"{start + 1}-{start + len(part)}" if len(part) > 1 else str(start + 1)
            rows.append([span, rounded(mean(scores), 2), "#" * round(_BAR * mean(scores))])
    return table(("IN ORDER", "SCORE", ""), rows)


def _run_table(found: Experiment) -> list[Line]:
    rows: Iterator[Line] = (
        [
            str(run.repeat),
            str(len(run.lessons)),
            "-" if run.score is None else rounded(run.score, 2),
            run.harness_digest[:12],
        ]
        for run in found.runs
        if run.harness_digest
    )
    return table(("REPEAT", "LESSONS", "TEST SCORE", "HARNESS"), rows)


def _cost_table(found: Experiment) -> list[Line]:
    rows: Iterator[Line] = (
        [
            c.arm if found.test else "learning",
            c.purpose,
            f"{c.calls:,}",
            f"{c.tokens:,}",
            dollars(c.cost),
        ]
        for c in found.costs
    )
    return table(("HARNESS", "PURPOSE", "CALLS", "TOKENS", "COST"), rows)


def _roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1.0, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5_400 else f"{seconds / 3_600:.1f} h"


def _rate(rate: float | None, interval: Interval | None) -> str:
    if rate is None or interval is None:
        return "-"
    return f"{percent(rate)} ({percent(interval[0])} to {percent(interval[1])})"


def _spent(tokens: int, cost: float | None) -> str:
    return counted(tokens, "token") + ("" if cost is None else f", {dollars(cost)}")
