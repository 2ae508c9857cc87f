"""Requests that arrive together share one pass through their model.

For a single row, the fixed cost of NumPy's calls is nearly the whole cost. No request waits for
others to come, and none can change another's answer: a row's answer never depends on the others,
and if a batch brings an error or a warning, each of its requests is answered alone.
"""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from epochal.app.predict.served import Served
from epochal.features.broken_input import FEWEST_ROWS_TO_COMPARE
from epochal.inference.answers import Answer
from epochal.problems import Problem
from gpu_engine import WouldBlock


@dataclass(slots=True)
class _Batch[Question, Reply]:
    questions: list[Question]
    replies: Sequence[Reply] | None = None


class MicroBatcher[Question, Reply]:
    """`answer` takes several questions as one, and `write` gives each its part of the answer."""

    def __init__(
        self,
        answer: Callable[[Served, list[Question]], Answer],
        write: Callable[[Served, list[Question], Answer], Sequence[Reply]],
    ) -> None:
        self._answer, self._write = answer, write
        self._open: dict[Hashable, _Batch[Question, Reply]] = {}

    async def reply(
        self, served: Served, question: Question, rows: int, form: Hashable = None
    ) -> Reply:
        """Only questions of one `form` are joined. Raises `WouldBlock` or a `Problem`."""
        # Others' rows could dilute the warnings of a larger request.
        if 0 < rows < FEWEST_ROWS_TO_COMPARE and served.answers_each_row:
            if (batch := self._open.get(key := (served, form))) is None:
                batch = self._open[key] = _Batch([])
            place = len(batch.questions)
            batch.questions.append(question)
            await asyncio.sleep(0)  # yield once, so that waiting requests join the batch
            if self._open.get(key) is batch:
                del self._open[key]
                if len(batch.questions) > 1:
                    with suppress(WouldBlock, Problem):
                        batch.replies = self._replies(served, batch.questions)
            if batch.replies:
                return batch.replies[place]
        return self._replies(served, [question])[0]

    def _replies(self, served: Served, questions: list[Question]) -> Sequence[Reply]:
        answer = self._answer(served, questions)
        if answer.warnings and len(questions) > 1:
            raise WouldBlock
        replies = self._write(served, questions, answer)
        served.count(answer)
        return replies
