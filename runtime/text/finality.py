"""Tells when the start of a beam's best reading can no longer change, although other readings disagree with it.

A doubt about one word stays in the beam for as long as the clip lasts, because later frames multiply both of its
readings by the same numbers. For that very reason the less likely one can never win. Such readings are not
removed, since the room that they left would change what the search finds next.
"""

from itertools import permutations

from signrt.runtime.text.ctc_search import MODULUS, MULTIPLIER, BeamSearch, Spelling, nodes_after

INVERSE = pow(MULTIPLIER, -1, MODULUS)  # Takes a letter off a text's rolling hash.


def is_final(search: BeamSearch, count: int, time: float) -> bool:
    """Whether every later best reading will begin with the first `count` letters of the present one.

    A rival is a reading that begins otherwise. It cannot win if a likelier reading has the right beginning and
    the same ending, which is the letters from `time` on, the last frame's class and the search's `context`.

    Args:
        search: The search, after any number of frames.
        count: How many letters.
        time: A moment, in seconds, in the pause that follows them.
    """
    _, best_text, _, best_spelling = search.hypotheses[0]
    wanted = _hash_of_first(count, best_text, best_spelling)
    likelier_endings = []
    rivals = {}
    for _, text, last, spelling in search.hypotheses:
        if spelling[1] >= count and _hash_of_first(count, text, spelling) == wanted:
            likelier_endings.append((last, _classes_after(count, spelling), search.context(text, last)))
            continue
        head = spelling
        while head[1] and head[3] >= time:
            head = head[0]
        if (last, _classes_after(head[1], spelling), search.context(text, last)) not in likelier_endings:
            return False
        rivals[_hash_of_first(head[1], text, spelling)] = head
    # A rival that begins another may catch up with it, and their sum may win.
    return not any(
        short[1] < long[1] and _hash_of_first(short[1], long_text, long) == short_text
        for (short_text, short), (long_text, long) in permutations(rivals.items(), 2)
    )


def _hash_of_first(count: int, text: int, spelling: Spelling) -> int:
    """The hash of a spelling's first `count` letters, given that of them all."""
    while spelling[1] > count:
        text = (text - spelling[2]) * INVERSE
        text %= MODULUS
        spelling = spelling[0]
    return text % MODULUS


def _classes_after(count: int, spelling: Spelling) -> tuple[int, ...]:
    return tuple(node[2] for node in nodes_after(spelling, count))
