"""The `recall` task: short generated stories whose last word was given earlier.

The answer repeats a token of the prompt, which is just what a repetition penalty discourages.
"""

import itertools
import random

# Part of each threshold's settings: raise it whenever the documents change.
VERSION = 1

_SEED = 20241227
_PEOPLE = "Anna Ben Clara David Emma Frank Grace Henry Julia Kevin Laura Mark Nina Oscar Paul Rose"
_THINGS = "key book ring map coin letter watch hat ball cup pen doll bag coat lamp knife"
_PLACES = "attic kitchen garden garage cellar bedroom barn office library basement closet shed"
_STORY = "{0} keeps the {1} in the {2}. To fetch the {1}, {0} goes to the"


def documents() -> list[dict[str, str]]:
    """Every story, in a seeded order."""
    rng = random.Random(_SEED)
    cast = itertools.product(_PEOPLE.split(), _THINGS.split(), _PLACES.split())
    # random() is the one method whose sequence Python promises to keep.
    shuffled = sorted(cast, key=lambda _: rng.random())
    return [{"story": _STORY.format(*words), "answer": words[2]} for words in shuffled]
