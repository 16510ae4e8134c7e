"""A baseline is used again only while it equals one that is taken anew."""

import pytest

from refold.adapters.sandbox import places
from refold.adapters.workspace import baseline
from refold.core.events.session import Setup
from support.cli import eventually
from support.repositories import repository, sh

SET_UP = """
mkdir -p ~/dotfiles ../other sub hooks; touch ~/dotfiles/git ../included ../script hooks/tracked
ln -s dotfiles/git ~/.gitconfig; ln -s ../../../script .git/hooks/linked
git config include.path ../../included; git config core.hooksPath hooks; git add hooks
git -C ../other init -q; git -C ../other commit -qm one --allow-empty
git submodule add -q ../other libs/first
"""


@pytest.mark.parametrize(
    "change",
    [
        "echo x > .git/hooks/pre-commit",
        "echo x >> ../script",
        "chmod +x ../script",
        "echo '[user]' >> .git/config",
        "printf '[core]\\nhooksPath = elsewhere\\n' >> ../included",
        "printf '[core]\\nhooksPath = elsewhere\\n' >> ~/dotfiles/git",
        "git rm -qr --cached hooks",
        "ln -s ../../../included .git/modules/libs/first/hooks/linked",
        "git init -q --bare .git/modules/libs/second",
        "git worktree add -q ../tree",
        "git -C sub init -q",
        "mv .git ../moved; ln -s ../moved .git",
    ],
)
def test_a_persons_change_between_two_cells_is_in_the_next_baseline(work, change):
    workspace = repository(work, SET_UP) / "sub"
    setup = Setup(str(workspace), str(workspace), "")
    baselines = baseline.Baselines(work, setup)
    eventually(lambda: baselines.current() is baselines.current())
    before = baselines.current()

    sh(work, change)

    assert before != baselines.current() == baseline.take(work, places.protected(setup))


@pytest.mark.parametrize(
    ("hooks", "change"),
    [
        ("tools/hooks", "ln -s ../other tools"),
        ("tools/hooks", "echo mine > tools"),
        ("../outer/hooks", "mv ../outer ../moved; ln -s moved ../outer"),
    ],
)
def test_so_is_a_change_on_the_way_to_a_protected_path(work, hooks, change):
    repository(work, f"mkdir -p ../other ../outer/hooks; git config core.hooksPath {hooks}")
    setup = Setup(str(work), str(work), "")
    baselines = baseline.Baselines(work, setup)
    eventually(lambda: baselines.current() is baselines.current())

    sh(work, change)

    baseline.put_back(baselines.current(), set(), outcome := baseline.Outcome())
    assert outcome == baseline.Outcome()
    assert baselines.current() == baseline.take(work, places.protected(setup))


def test_a_file_that_goes_while_a_baseline_is_taken_is_not_in_the_next(work, monkeypatch):
    repository(work, "git config core.hooksPath ../hooks; echo x > ../hooks")
    setup, take = Setup(str(work), str(work), ""), baseline.take
    earlier = baseline.Baselines(work, setup)
    eventually(lambda: earlier.current() is earlier.current())
    hooks, baselines = work.parent / "hooks", baseline.Baselines(work, setup)

    def take_and_remove(*arguments):
        found = take(*arguments)
        hooks.unlink(missing_ok=True)
        return found

    monkeypatch.setattr(baseline, "take", take_and_remove)

    assert str(hooks) in baselines.current().entries
    assert str(hooks) not in baselines.current().entries
