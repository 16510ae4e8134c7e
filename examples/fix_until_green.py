"""Fixes a repository unattended. The run can't finish until its tests pass."""

from stage import stage

from refold import ScriptedReply

TEST = """\
import unittest
from stats import mean

class Mean(unittest.TestCase):
    def test_it_keeps_the_fraction(self):
        self.assertEqual(mean([1, 2]), 1.5)
"""
FIX = "await edit(path='stats.py', old_str='//', new_str='/')"

with stage(["It looks fine.", ScriptedReply(cells=[FIX]), "Fixed."]) as (store, work, model):
    (work / "stats.py").write_text("def mean(values):\n    return sum(values) // len(values)\n")
    (work / "test_stats.py").write_text(TEST)

    result = store.run(
        "Make the tests pass.",
        model=model,
        cwd=work,
        autonomous_gates=["python3 -B -m unittest"],
        autonomous_max_tokens=200_000,
    )

    for gate in store.events(result.session, types=["gate.finished"]):
        print(f"#{gate.position} the gate {gate.data['status']}")
    print(f"{result.status}: {result.error or result.answer}")
