"""The documents: their passages in a vector index, and a reranker."""

import random
import re
from pathlib import Path

import faiss
from sentence_transformers import CrossEncoder, SentenceTransformer

PAGES = "alerts api check contracts explain findings fixes gates judges privacy replay rules service store traces"
RELEVANT = 0.38
"""The least cosine similarity of a passage that is worth reading."""


def passages(folder: Path) -> list[dict]:
    """Paragraphs and rows of tables, each under its heading."""
    found = []
    for page in PAGES.split():
        text, heading = re.sub(r"```.*?```", "", (folder / f"{page}.md").read_text("utf-8"), flags=re.DOTALL), ""
        for part in re.split(r"\n\n|\n(?=\| |- )", text):
            part = " ".join(re.sub(r"\[([^]]+)]\([^)]*\)", r"\1", part).replace("|", " ").split())
            if part.startswith("#"):
                heading = part.lstrip("# ")
            elif len(part) > 60:
                found.append({"page": page, "text": f"{heading}: {part}"[:420]})
    return found


class Library:
    def __init__(self, folder: Path, keep: float = 1.0) -> None:
        """With `keep` under 1, the other pages are missing from the index, as after a build that stopped short."""
        kept = random.Random(0).sample(PAGES.split(), round(keep * len(PAGES.split())))
        self._passages = [each for each in passages(folder) if each["page"] in kept]
        self._embedder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
        self._reranker = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu")
        vectors = self._vectors([each["text"] for each in self._passages])
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(vectors)

    def _vectors(self, texts: list[str]):
        return self._embedder.encode(texts, normalize_embeddings=True, show_progress_bar=False)

    def search(self, query: str) -> list[dict]:
        (scores,), (rows,) = self._index.search(self._vectors([query]), 6)
        return [self._passages[row] for score, row in zip(scores, rows, strict=True) if score >= RELEVANT]

    def rerank(self, query: str, found: list[dict]) -> list[dict]:
        ranked = self._reranker.rank(query, [each["text"] for each in found], top_k=2) if found else []
        return [found[each["corpus_id"]] for each in ranked]

    def nearest(self, text: str, choices: dict[str, str]) -> str:
        """The choice whose description is most like the text."""
        asked, *described = self._vectors([text, *choices.values()])
        return max(zip(choices, described, strict=True), key=lambda each: float(asked @ each[1]))[0]
