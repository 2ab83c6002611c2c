"""The `recall` task: short generated stories whose last word was given earlier.

The answer repeats a token of the prompt, which is just what a repetition penalty discourages.
"""

import random

# Part of each threshold's settings: raise it whenever the documents change.
VERSION = 1

_SEED = 20241227
_PEOPLE = "Anna Ben Clara David Emma Frank Grace Henry Julia Kevin Laura Mark Nina Oscar Paul Rose"
_THINGS = "key book ring map coin letter watch hat ball cup pen doll bag coat lamp knife"
_PLACES = "attic kitchen garden garage cellar bedroom barn office library basement closet shed"
_STORY = (
    "{0} left the {2} in the {4}. {1} left the {3} in the {5}. "
    "Later, {who} needed the {what} and went back to the"
)


def documents(count: int) -> list[dict[str, str]]:
    """The first `count` stories; all differ, and a longer list starts with a shorter one."""
    rng = random.Random(_SEED)

    def two(words: str) -> list[str]:
        # random() is the one method whose sequence Python promises to keep.
        return sorted(words.split(), key=lambda _: rng.random())[:2]

    stories: dict[str, str] = {}
    while len(stories) < count:
        people, things, places = two(_PEOPLE), two(_THINGS), two(_PLACES)
        asked = int(rng.random() * 2)
        text = _STORY.format(*people, *things, *places, who=people[asked], what=things[asked])
        stories[text] = places[asked]
    return [{"story": text, "answer": answer} for text, answer in stories.items()]
