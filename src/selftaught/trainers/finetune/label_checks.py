"""What a person may have got wrong in labelling by hand."""

from collections import Counter, defaultdict
from difflib import get_close_matches

from ...console import log
from ...data.columns import label_key
from ...data.table import counted, listed
from ...errors import UserError
from ...few_labels.statistics import row_codes
from ...models.tasks import Examples, Task
from ..session import Session

MAX_SUSPECTS = 100  # with more classes of one row than this, those are no typing mistakes


def check_classes(session: Session, task: Task, examples: Examples[str], column: str | None) -> None:
    """Also gives each label the spelling that it has in --classes."""
    if not examples and not session.classes:
        raise UserError(f"{examples.source} has no row with both a text and a label in {column!r}.")
    if blanks := len(session.table) - len(examples) - len(examples.unlabelled):
        log.info(f"  left out {counted(blanks, 'blank row')}")
    spellings = {label_key(name): name for name in session.classes}
    examples.labels = [spellings.get(label_key(label), label) for label in examples.labels]
    if session.classes:
        log.info(f"  classes: {listed(list(session.classes), 5)}")
        if unlisted := sorted(set(examples.labels) - set(session.classes)):
            log.warning(f"  --classes does not list {listed(unlisted, 5)}; each is taken for one more class")
    _note_near_misses(Counter(examples.labels), set(session.classes))
    if len(session.table.parts) > 1:
        _note_contradictions(task, examples)


def _note_near_misses(counts: Counter[str], declared: set[str]) -> None:
    usual = [label for label in counts.keys() | declared if counts[label] > 2 or label in declared]
    suspects = [label for label, count in counts.items() if count == 1 and label not in declared]
    for label in suspects if len(suspects) <= MAX_SUSPECTS else []:
        for match in get_close_matches(label, sorted(usual), n=1, cutoff=0.75):
            if abs(len(match) - len(label)) <= 1 and not label[-1].isdigit():
                log.warning(f"  only one row has the label {listed([label])}. Is it meant to be {listed([match])}?")


def _note_contradictions(task: Task, examples: Examples[str]) -> None:
    labels_by_row = defaultdict(set)
    for code, label in zip(row_codes(map(task.split_key, examples.rows)).tolist(), examples.labels, strict=True):
        labels_by_row[code].add(label)
    if count := sum(len(labels) > 1 for labels in labels_by_row.values()):
        log.warning(
            f"  {counted(count, 'row')} came with two labels, and both are learned. Correct one where it stands."
        )
