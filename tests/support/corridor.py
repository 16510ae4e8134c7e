"""A small game in ARC-AGI-3's format, for tests: walk to a door, and click it.

ACTION4 walks right, and ACTION3 steps left into a pit. The seed lengthens each level.
"""

import json

SOURCE = """\
import time

from arcengine import ARCBaseGame, Camera, GameAction, Level, Sprite


class Hall(ARCBaseGame):
    def __init__(self, seed=0):
        print("A game may print, and say café.")
        levels = [
            Level([Sprite([[9]], name="walker"), Sprite([[14]], name="door", x=length + seed)])
            for length in (2, 3, 4)
        ]
        super().__init__("hall", levels, Camera(background=0), available_actions=[3, 4, 6])

    def step(self):
        [walker], [door] = map(self.current_level.get_sprites_by_name, ("walker", "door"))
        action, place = self.action.id, self.action.data
        if action == GameAction.ACTION3:
            LEFT
        elif action == GameAction.ACTION4 and walker.x + 1 < door.x:
            walker.move(1, 0)
        elif place == {"x": door.x, "y": 0} and walker.x + 1 == door.x:
            self.next_level()
        self.complete_action()
"""


def write_game(top, version="v1", *, left="self.lose()", encoding="utf-8", **about):
    """`left` is the code that ACTION3 runs."""
    folder = top / "hall" / version
    folder.mkdir(parents=True)
    about = {"game_id": f"hall-{version}", "baseline_actions": [2, 3, 4], **about}
    (folder / "metadata.json").write_text(json.dumps(about), encoding)
    (folder / "hall.py").write_text(SOURCE.replace("LEFT", left), encoding)
    return folder
