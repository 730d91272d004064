"""One reason to block a merge."""

from paceline.judge.result import CellLabels

NOT_SHOWN, NOT_COMPARED, NO_VERDICT = "not shown", "not compared", "no verdict"
SLOWER_SUITE = "slower suite"


class ObjectionRow(CellLabels):
    kind: str
    message: str


class Objection(CellLabels):
    # One that is about a whole branch has only that label, and one about the whole run has none.
    model: str = ""
    shape: str = ""
    branch: str = ""
    device: str = ""
    kind: str
    evidence: str
    advice: str = ""
    # These rows of the cell's metrics block through it.
    metrics: list[str] = []

    @property
    def title(self) -> str:
        return super().title if self.model else ""

    @property
    def message(self) -> str:
        return "; ".join(filter(None, [self.evidence, self.advice]))

    @property
    def row(self) -> ObjectionRow:
        return ObjectionRow(**self.labels, kind=self.kind, message=self.message)

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.kind, self.title, self.message]))


def no_verdict(cause: str) -> Objection:
    """With no result to judge, nothing was shown, and no output may look like a pass."""
    return Objection(kind=NO_VERDICT, evidence=cause)
