"""A user's names and terms as a trie, and the bonus that a reading earns by spelling them.

A bonus is added to a reading's log probability. It weighs two accounts of the same letters: that they are an entry
of the list, and that they are any other word. So it grows with an entry's length, and shrinks as the list grows.
"""

import logging
import re
import unicodedata
from collections import deque
from collections.abc import Collection, Iterator
from functools import lru_cache
from math import inf, log

logger = logging.getLogger(__name__)

LETTER_BONUS = 2.6
ENTRY_COST = 2.0
SHORTEST_LIST = 100  # A shorter list is trusted no more than one of this length.
RUN_ON_COST = 4.0  # For each end of an entry that touches other letters, with no pause between.
HEAD_START = (
    3.0  # Lent to an unfinished entry, so that it stays in the beam until its letters can speak for it.
)
NAMED_IN_WARNING = 10

# Signers leave these out, and so does the model as a rule. An entry matches with or without them.
JOINERS = " -'."
# Unicode does not derive these from a plain letter and an accent.
PLAIN_FORMS = str.maketrans(
    {
        "æ": "ae",
        "œ": "oe",
        "ø": "o",
        "ł": "l",
        "đ": "d",
        "ð": "d",
        "þ": "th",
        "\N{LATIN SMALL LETTER DOTLESS I}": "i",
    }
    | dict.fromkeys("`\u00b4\u2018\u2019\u02bb\u02bc", "'")  # What gets typed for an apostrophe.
)
BETWEEN_WORDS = re.compile(r'[\s\-\u2010-\u2015,;:!?/()\[\]"\u201c\u201d*\u2022]+')


class Prefix:
    """A node of the trie: the first letters of one or more entries.

    Attributes:
        length: How many letters it has.
        longer: The prefixes that are one letter longer, by that letter's class.
        fallback: Its failure link, which is its longest ending that is a prefix too. The root's is itself.
        entries: How many entries begin with it.
        reward: The bonus for the entry that it spells whole; minus infinity if it is not an entry.
        loan: The bonus that it has for as long as a longer entry may follow.
    """

    __slots__ = ("entries", "fallback", "length", "loan", "longer", "reward")

    def __init__(self, length: int) -> None:
        self.length = length
        self.longer: dict[int, Prefix] = {}
        self.fallback = self
        self.entries = 0
        self.reward = -inf
        self.loan = -inf


# Where a reading stands in the list. It is a plain tuple, as the search makes many:
#   0. its bonus with loans, by which it stays in the beam;
#   1. its bonus if it ends here, with the loans paid back;
#   2. its bonus if another letter runs on;
#   3. the longest prefix that it ends with;
#   4. for each letter of that prefix, last first, the bonus that an entry which begins there adds to.
Match = tuple[float, float, float, Prefix, tuple[float, ...]]


class Vocabulary:
    """The entries that a model can spell, as an Aho-Corasick trie. It never changes, so threads may share it.

    Args:
        entries: The names and terms, as their user wrote them.
        classes: Each class's character. The first is the blank.

    Attributes:
        start: The match of a reading that has no letters.
        joiners: The classes that may stand within an entry, or between two, without being part of them.
        unspellable: The words that were left out, each with the characters that the model lacks.
    """

    def __init__(self, entries: Collection[str], classes: tuple[str, ...]) -> None:
        self._root = Prefix(0)
        self.start: Match = (0.0, 0.0, 0.0, self._root, ())
        self.joiners = frozenset(label for label, char in enumerate(classes) if char and char in JOINERS)
        self.unspellable: dict[str, str] = {}
        labels = {char.casefold(): label for label, char in enumerate(classes)}
        spellings = {spelling for entry in entries for spelling in self._spellings(entry, labels) if spelling}
        list_cost = ENTRY_COST + log(max(len(spellings), SHORTEST_LIST))
        for spelling in spellings:
            whole = self._insert([labels[char] for char in spelling])
            whole.reward = LETTER_BONUS * whole.length - list_cost
        self._link(list_cost)

    def _spellings(self, entry: str, alphabet: Collection[str]) -> Iterator[str]:
        """Each word of an entry, and then all of them run together."""
        words = []
        for written in BETWEEN_WORDS.split(entry):
            word = fold(written, alphabet)
            if lacking := [char for char in dict.fromkeys(word) if char not in alphabet]:
                self.unspellable[written] = "".join(lacking)
            else:
                words.append(word)
        yield from words
        yield "".join(words)

    def _insert(self, labels: list[int]) -> Prefix:
        prefix = self._root
        for label in labels:
            if label not in prefix.longer:
                prefix.longer[label] = Prefix(prefix.length + 1)
            prefix = prefix.longer[label]
            prefix.entries += 1
        return prefix

    def _link(self, list_cost: float) -> None:
        """Give each prefix its failure link and its loan. Shorter ones go first, as the links lead to them."""
        waiting = deque([self._root])
        while waiting:
            parent = waiting.popleft()
            for label, prefix in parent.longer.items():
                shorter = parent.fallback
                while shorter.length and label not in shorter.longer:
                    shorter = shorter.fallback
                prefix.fallback = shorter.longer.get(label, self._root) if parent.length else self._root
                if prefix.longer:
                    prefix.loan = LETTER_BONUS * prefix.length + log(prefix.entries) - list_cost + HEAD_START
                waiting.append(prefix)

    def advance(self, match: Match, label: int, after_pause: bool) -> Match:
        """The match of a reading that has gained a letter. The loan for a prefix that it abandons is paid back.

        Args:
            match: The reading's match before that letter.
            label: The letter's class.
            after_pause: Whether a word may have ended before it.
        """
        _, ended, running, prefix, bases = match
        if label in self.joiners:
            return match
        earned = ended if after_pause else running
        while label not in prefix.longer:
            if not prefix.length:
                return (earned, earned, earned, prefix, ())
            prefix = prefix.fallback
        bases = (earned if after_pause else earned - RUN_ON_COST, *bases[: prefix.length])
        prefix = prefix.longer[label]
        # Each prefix that the reading ends with may be an entry, or may grow into one.
        hoped = ended = earned
        ending = prefix
        while length := ending.length:
            base = bases[length - 1]
            if base + ending.reward > ended:
                ended = base + ending.reward
            if base + ending.loan > hoped:
                hoped = base + ending.loan
            ending = ending.fallback
        running = ended - RUN_ON_COST
        return (
            hoped if hoped > ended else ended,
            ended,
            running if running > earned else earned,
            prefix,
            bases,
        )


def fold(word: str, alphabet: Collection[str]) -> str:
    """A word as it is fingerspelled: in lower case, without joiners, and without accents that the alphabet lacks."""
    folded = []
    for char in unicodedata.normalize("NFC", word).casefold():
        if char in alphabet:
            folded.append(char)
        else:
            parts = (
                unicodedata.normalize("NFKD", char.translate(PLAIN_FORMS)).casefold().translate(PLAIN_FORMS)
            )
            # Mn are accents, and Cf are invisible marks such as the soft hyphen.
            folded += [part for part in parts if unicodedata.category(part) not in ("Mn", "Cf")]
    return "".join(char for char in folded if char not in JOINERS)


@lru_cache(maxsize=4)
def compile_vocabulary(entries: tuple[str, ...], classes: tuple[str, ...]) -> Vocabulary:
    """The `Vocabulary` that all clips and streams with this list share. It warns once of what it leaves out."""
    vocabulary = Vocabulary(entries, classes)
    if left_out := [f"{word!r} (no {lacking!r})" for word, lacking in vocabulary.unspellable.items()]:
        more = f", and {len(left_out) - NAMED_IN_WARNING:,} more" if len(left_out) > NAMED_IN_WARNING else ""
        logger.warning(
            "The model's alphabet cannot spell these words of the vocabulary, so they are left out: %s%s.",
            ", ".join(left_out[:NAMED_IN_WARNING]),
            more,
        )
    return vocabulary
