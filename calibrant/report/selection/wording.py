"""The page's sentences are written for X-rays. For a task of questions, the nouns change."""

import re

_FOR_ANSWERS = {
    **{"draft": "answer", "drafts": "answers", "study": "question", "studies": "questions"},
    **{"patient": "group", "patients": "groups", "patient-level": "random"},
}
_NOUN = re.compile(rf"\b(a )?({'|'.join(sorted(_FOR_ANSWERS, reverse=True))})\b", re.IGNORECASE)


def for_answers(sentence: str) -> str:
    return _NOUN.sub(_replaced, sentence)


def _replaced(found: re.Match[str]) -> str:
    noun = _FOR_ANSWERS[found[2].lower()]
    words = f"{'an' if noun[0] == 'a' else 'a'} {noun}" if found[1] else noun
    return words.capitalize() if found[0][0].isupper() else words
