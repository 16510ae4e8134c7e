"""Runs an agent, audits the memory that it wrote, and rolls it back. The model is scripted."""

import tempfile

import refold

REMEMBER = "rlm.harness.create_memory('Tests', 'Run make test.', scope='global')"

with (
    tempfile.TemporaryDirectory() as home,
    refold.open_store(home) as store,
    refold.ScriptedModel([refold.ScriptedReply(cells=[REMEMBER]), "Noted."]) as model,
):
    result = store.run("Remember how the tests are run.", model=model)
    print(f"{model.name} answered: {result.answer}")

    [refinement] = store.refinements()
    [cell] = refinement.edits[0].evidence
    print(f"{refinement.id[:10]} was written by the cell at #{cell}")

    store.rollback(refinement.id)
    print("then:", [entry.content for entry in store.harness(at=refinement.id).entries])
    print("now: ", [entry.content for entry in store.harness().entries])
    print("verified:", store.verify().ok)
