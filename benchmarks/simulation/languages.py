"""Invented languages in real scripts. No word of them is in any word list."""

import random
from datetime import date
from functools import cache
from typing import NamedTuple


class Language(NamedTuple):
    name: str
    syllables: tuple[str, ...]
    space: str = " "
    endings: tuple[str, ...] = ("",)
    """A word takes one of these by chance, as if it were inflected."""
    thousands: str = ","
    digits: str = "0123456789"
    stop: str = "."


def _syllables(consonants: str, vowels: str) -> tuple[str, ...]:
    return tuple(consonant + vowel for consonant in consonants for vowel in vowels)


LANGUAGES = (
    Language("latin", _syllables("bdfgklmnprstv", "aeiou")),
    Language("accented", _syllables("čdjklmňprsštvz", "aáeéíoöuů"), endings=("", "", "", "m"), thousands="."),
    Language("cyrillic", _syllables("бвгдклмнпрст", "аеиоуя"), endings=("", "", "й", "ж"), thousands="\u00a0"),
    Language("arabic", _syllables("بتجدرسفكلمن", "اوي"), thousands="٬", digits="٠١٢٣٤٥٦٧٨٩"),
    Language("devanagari", _syllables("कगचजतदनपबमरलस", "ािीुेो"), stop="।"),
    Language("han", tuple(map(chr, range(0x4E00, 0x5600))), space="", stop="。"),
    Language("thai", _syllables("กขคงจชดตนบปมรลวส", "ะาิีุู"), space="", stop=" "),
)


_BY_NAME = {language.name: language for language in LANGUAGES}


@cache
def _stem(name: str, meaning: str) -> str:
    rng = random.Random(f"{name}/{meaning}")
    return "".join(rng.choices(_BY_NAME[name].syllables, k=2 if name == "han" else rng.randint(3, 4)))


def word(language: Language, meaning: str, rng: random.Random) -> str:
    stem = _stem(language.name, meaning)
    return stem + rng.choice(language.endings) if len(language.endings) > 1 else stem


def amount(language: Language, value: int, *, rounded: bool = False) -> str:
    text = f"{value / 1000:.1f}k" if rounded and value >= 1000 else f"{value:,}".replace(",", language.thousands)
    return text.translate(str.maketrans("0123456789", language.digits))


def day(language: Language, value: date, rng: random.Random, *, in_words: bool = False) -> str:
    return f"{value.day} {word(language, f'month {value.month}', rng)}" if in_words else value.isoformat()
