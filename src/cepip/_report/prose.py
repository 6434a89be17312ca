"""A result in words: those of `wording`, or else those that its steps declare."""

from collections.abc import Collection
from dataclasses import replace

from .._pipeline.step import STEPS, Section, Step
from .part import Part, records
from .text import BACKGROUND, TOP, Block, Caution, Passage, TextTable, as_text, first_of, sentence
from .wording import WRITERS

# The section and the title of what is not a `Step`.
_OTHERS: dict[str, tuple[Section, str]] = {
    "programs": ("programs", "The search for programs"),
    "screen": ("screen", "The screen"),
    "check_partners": ("screen", "The check of the partners by CS-CORE"),
    "scan": ("scan", "The scan"),
    "cscore": ("coexpression", "CS-CORE"),
    "diff_cscore": ("coexpression", "The comparison of correlations"),
}
_MAX_ROWS = 3 * TOP


def section_of(step: str) -> Section:
    """Return where a step's words and figures go."""
    return STEPS[step].section if step in STEPS else _OTHERS[step][0]


def passages(part: Part) -> dict[str, Passage]:
    """Return what each step found, or why it stopped, with its warnings."""
    if part.stored.kind == "fit" and "fit" in part.stops:
        return {"fit": Passage("relation", trust=[part.summary["verdict"]])}
    order = [*(name for name, step in STEPS.items() if step.is_method), *WRITERS, *STEPS]
    warnings, found = part.table("warnings"), dict[str, Passage]()
    for step in sorted(part.stored.steps, key=order.index):
        passage = Passage(section_of(step))
        with part.notes.optional(f"The text on the step {step} of {part.name} could not be written"):
            if step in part.stops:
                passage = _stopped(part, step, earlier=found)
            else:
                passage = WRITERS[step](part) if step in WRITERS else _as_declared(part, STEPS[step])
        if is_borrowed(part, step):
            passage = replace(passage, methods=()) if passage.section != "diagnostics" else Passage(passage.section)
        cautions = map(Caution, warnings["message"][warnings["step"] == step])
        found[step] = replace(passage, details=[*cautions, *passage.details])
    return found


def is_borrowed(part: Part, step: str) -> bool:
    """Whether a step was run on a reference, whose report has its methods and diagnostics."""
    return part.stored.is_projected and (step == part.stored.kind or (step in STEPS and STEPS[step].is_method))


def _stopped(part: Part, step: str, earlier: Collection[str]) -> Passage:
    """Give the reason once in each section. A step that needs a stopped one has the same."""
    section, why = section_of(step), part.stops[step]
    said_in = {section_of(other) for other in earlier if part.stops.get(other) == why}
    if section in said_in:
        return Passage(section)
    title = _OTHERS[step][1] if step in _OTHERS else STEPS[step].title or f"The step {step}"
    text = f"{title} {'could not be done, as an earlier step stopped' if said_in else 'stopped'}: {sentence(why)}"
    if said_in or section in BACKGROUND:
        return Passage(section, details=[Caution(text)])
    return Passage(section, [text], brief=f"{title} stopped.")


def _as_declared(part: Part, step: type[Step]) -> Passage:
    text = part.result(step.name, step.writes).describe(part.goi)
    said, tables = [text] if text else [], list[Block]()
    for shown in step.shown:
        if len(rows := part.table(shown.table).filter(list(shown.headings))):
            values = [[as_text(value) for value in row.values()] for row in records(rows.head(_MAX_ROWS))]
            caption = shown.caption + first_of(_MAX_ROWS, len(rows))
            tables.append(TextTable(caption, [shown.headings[name] for name in rows.columns], values))
    methods = [step.methods.format_map(part.settings(step.name))]
    if step.section not in BACKGROUND:
        return Passage(step.section, said, tables, methods=methods)
    return Passage(step.section, details=[*said, *tables], methods=methods)
