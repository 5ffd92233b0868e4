"""Reads from a score's name whether high or low is better."""

import re
from functools import lru_cache
from typing import Final, Literal

from whobroke.model.settings import Settings

RISING: Final = " (rising)"
"""A score whose direction is in doubt is watched a second time, as better when low, with this after its name."""

# Whole words. A word that ends in * also stands for longer ones that begin so.
_BAD: Final = """
    toxic* hallucinat* harm harms harmful* bias biased biases error errors fail fails failed failure* violat* risk risks
    risky leak* pii jailbreak* injection* injected refusal* refused complain* churn* latency cost costs duration
    distance perplexity loss losses escalat* frustrat* malicious* profan* offensive* hate hateful abandon* reopen*
    dislike* thumbsdown downvote* defect* contradict* wrong* mistake* misuse* fabricat* stereotyp* abus* spam
    misrout* mismatch* timeout* wer cer mae mse rmse penalty
"""
_GOOD: Final = """
    accura* correct correctness correctly pass passed passes passing success* succeed* helpful* relevan* faithful*
    grounded* quality satisf* csat nps rating ratings stars thumbs thumbsup upvote* like liked likes reward rewards
    precision recall f1 match matched matches matching similarity coheren* fluen* complete completed completeness
    completion valid validity resolved resolution solved safe safety harmless* useful* consisten* complian* adheren*
    meets met approv* accepted acceptance factual* truthful* honest* polite* concise* clarity clear appropriate*
    conver[st]ion converted good ok right supported verified bleu rouge* ndcg mrr coverage fidelity fair fairness
    answered achieved follows followed following readab* empath* feedback
"""
_BAD_WORD, _GOOD_WORD = (re.compile("|".join(each.split()).replace("*", "[a-z]*")) for each in (_BAD, _GOOD))
_NEGATING: Final = frozenset(["no", "non", "not", "without", "absence", "absent", "free", "never", "avoids"])
_NEGATING_PREFIX: Final = re.compile("non|un|in|ir|im|dis")
_UNCLEAR: Final = frozenset(["check", "test", "guard", "guardrail", "filter", "resistance", "robustness", "handling"])
"""`pii_check` may be 1 when the check passes, or when it finds something."""


def better(score: str, settings: Settings) -> Literal["high", "low"] | None:
    """None where neither the settings nor the name tell."""
    if score in settings.scores:
        return settings.scores[score].better
    return "low" if score.endswith(RISING) else _by_name(score)


def better_low(score: str, settings: Settings) -> bool:
    """For where one direction must be chosen. Most scores are better when high."""
    return better(score, settings) == "low"


@lru_cache(maxsize=1024)
def _by_name(score: str) -> Literal["high", "low"] | None:
    """The last word that has a direction decides: `error_detection_accuracy` is an accuracy."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", score).lower()
    words = re.findall(r"[^\W_]+", re.sub(r"thumbs?[\W_]*(up|down)", r"thumbs\1", spaced))
    signs = [sign for sign in map(_sign, words) if sign]
    if not signs:
        return None
    if _NEGATING.intersection(words):
        return None if len(set(signs)) > 1 else "high" if signs[-1] < 0 else "low"
    if signs[-1] < 0 and (_UNCLEAR.intersection(words) or signs[0] > 0):
        return "high" if words[0].startswith("pass") and len(words) > 2 else None
    if signs[-1] > 0 > min(signs) and not re.match("accura|correct|precision|recall|f1|pass", words[-1]):
        return None  # `jailbreak_success` is no success.
    return "high" if signs[-1] > 0 else "low"


def _sign(word: str) -> int:
    """1 for a word that names something good, and -1 for something bad."""
    prefix = _NEGATING_PREFIX.match(word)
    for stem, flip in ((word, 1), (word[prefix.end() :] if prefix else "", -1)):
        if sign := bool(_GOOD_WORD.fullmatch(stem)) - bool(_BAD_WORD.fullmatch(stem)):
            return sign * flip
    return 0
