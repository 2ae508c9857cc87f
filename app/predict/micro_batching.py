"""Requests that arrive together share one pass through their model.

For a single row, the fixed cost of NumPy's calls is nearly the whole cost. No request waits for
others to come, and none can change another's answer: see `Served.answer_together`.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from epochal.app.predict.bodies import to_json, to_json_in_parts
from epochal.app.predict.served import Served
from epochal.features.broken_input import FEWEST_ROWS_TO_COMPARE
from epochal.problems import Problem
from gpu_engine import WouldBlock


@dataclass(slots=True)
class _Question:
    rows: list[Any]
    reply: bytes | None = None


class MicroBatcher:
    def __init__(self) -> None:
        self._groups: dict[Served, list[_Question]] = {}

    async def reply(self, served: Served, rows: list[Any]) -> bytes:
        """Raises as `Served.answer_nowait` does."""
        if not rows:
            raise WouldBlock
        if len(rows) >= FEWEST_ROWS_TO_COMPARE:  # others' rows could dilute its warnings
            return _answer_alone(served, rows)
        group, question = self._groups.setdefault(served, []), _Question(rows)
        group.append(question)
        await asyncio.sleep(0)  # yield once, so that waiting requests join the batch
        if self._groups.get(served) is group:
            del self._groups[served]
            if len(group) > 1:
                with suppress(WouldBlock, Problem):  # then each is answered alone
                    _answer(served, group)
        return question.reply or _answer_alone(served, rows)


def _answer_alone(served: Served, rows: list[Any]) -> bytes:
    answer = served.answer_nowait(rows)
    reply = to_json(served, answer)
    served.count(answer)
    return reply


def _answer(served: Served, group: list[_Question]) -> None:
    answer = served.answer_together([row for question in group for row in question.rows])
    replies = to_json_in_parts(served, answer, [len(question.rows) for question in group])
    for question, reply in zip(group, replies, strict=True):
        question.reply = reply
    served.count(answer)
