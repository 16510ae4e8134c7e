"""What a person is told when refold works around a model, or an agent risks their files."""

from collections.abc import Sequence

from ..core.events import Event
from ..core.events.model import (
    HistoryHidden,
    MessageReceived,
    ModelAdjusted,
    ModelFailed,
    ModelReplied,
)
from ..core.events.rewind import SessionRewound
from ..core.events.workspace import AutorunChanged, CommitsLost, FilesRestored
from ..core.session.slips import DESCRIPTIONS
from ..core.text import counted, one_line

_MAX_NAMED = 5


def warning_of(fact: Event) -> str | None:
    match fact:
        case ModelAdjusted():
            schema = "" if fact.structured else ", and no structured output"
            return (
                f"{fact.reason}. This session continues with a window of {fact.context_window:,} "
                f"tokens and replies of up to {fact.max_tokens:,}{schema}. contextWindow and "
                "maxTokens in models.json should match the server's."
            )
        case HistoryHidden(refusal=str(refusal), events=(), images_of=[_, *_]):
            return (
                f"{refusal}. The cause was an image, so the model goes on without the images of "
                f"{counted(len(fact.images_of), 'message')}, and is told so. The log keeps them."
            )
        case HistoryHidden(refusal=str(refusal)):
            what = counted(len(fact.events), "message") if fact.events else "earlier thinking"
            return f"{refusal}. The cause was {what}, now hidden from the model. The log keeps it."
        case MessageReceived(text_only_model=str(model)):
            return takes_no_images(model)
        case ModelReplied(slip=slip) if slip:
            return f"the model's reply {DESCRIPTIONS[slip]}, so it is no answer"
        case ModelFailed(purpose="refine" | "guard", kind="unusable", retry_in=0):
            asked = "guard" if fact.purpose == "guard" else "refiner"
            return f"the {asked}'s reply can't be used: {fact.error}; asking again"
        case FilesRestored():
            put_back = (
                f"put back {_listed(fact.paths, fact.count)}, which changed while the agent's code "
                "ran. If a change was yours, `refold log --type files.restored --json` has it"
            )
            failed = [f"{path} ({why})" for path, why in fact.failed.items()]
            left = f"could NOT put back {_listed(failed, len(failed))}; check before you run git"
            return ". It ".join([put_back] * bool(fact.count) + [left] * bool(failed))
        case SessionRewound():
            return "the session was rewound; /tree and `refold rewind` show its branches"
        case AutorunChanged():
            return (
                f"this run changed {_listed(fact.paths, fact.count)}, which other tools run "
                "without asking; read the change before you open or enter this folder"
            )
        case CommitsLost():
            refs = [ref.removeprefix("refs/").removeprefix("heads/") for ref in fact.refs]
            return (
                f"git history was deleted or rewritten during a run: {_listed(refs, fact.count)}. "
                f"`refold restore-git {fact.session}` brings back the commits from before it"
            )
    return None


def takes_no_images(model: str) -> str:
    return (
        f"{model} takes no images, so it gets only the text. The session keeps them for a model "
        'that does: use /model, or check "input" in models.json and images.blockImages'
    )


def _listed(names: Sequence[str], count: int) -> str:
    named = ", ".join(one_line(name, 200) for name in names[:_MAX_NAMED])
    return f"{named} and {count - _MAX_NAMED:,} more" if count > _MAX_NAMED else named
