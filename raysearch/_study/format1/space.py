"""Reads the search space that a study of format 1 stored."""

from ..._space.yaml.document import Document


def upgrade_space(document: Document, study_format: int) -> Document:
    """Drop `score: best`. Format 1 wrote out every default, and today these words declare more."""
    if study_format == 1 and document.data.get("search", {}).get("score") == "best":
        del document.data["search"]["score"]
    return document
