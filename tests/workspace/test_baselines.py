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
