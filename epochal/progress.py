"""Progress bars, for a terminal or a notebook. Short work shows none."""

import shutil
import sys
from datetime import timedelta
from typing import Any, NoReturn

from tqdm import tqdm

_DELAY_SECONDS = 0.5
_BAR_COLUMNS = 20


def is_watched() -> bool:
    """Whether someone is likely to see a bar move."""
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)


def transfer_bar(total_bytes: int | None, shown: bool) -> tqdm[NoReturn]:
    return _bar(shown, desc="Sending", total=total_bytes, unit="B", unit_scale=True)


class TrainingBar:
    def __init__(self, shown: bool) -> None:
        self._bar = _bar(shown, total=1, miniters=0)
        self._columns = shutil.get_terminal_size().columns - 1

    def update(self, share_done: float, status: str) -> None:
        # tqdm cuts a long line at its end, where the time left is. The bar gives way instead.
        width = max(1, min(_BAR_COLUMNS, self._columns - len(status) - 1))
        self._bar.bar_format = f"{{bar:{width}}} {{desc}}"
        self._bar.set_description_str(status, refresh=False)
        self._bar.update(share_done - self._bar.n)

    def clear(self) -> None:
        """Make room for a message. The next update draws the bar again."""
        self._bar.clear()

    def close(self) -> None:
        self._bar.close()


def describe_epoch(
    epoch: int, epochs: int, loss: float, val_loss: float | None, eta_s: float | None
) -> str:
    parts = [f"epoch {epoch:,}/{epochs:,}", f"loss {loss:#.4g}"]
    if val_loss is not None:
        parts.append(f"val_loss {val_loss:#.4g}")
    if eta_s is not None:
        parts.append(f"{timedelta(seconds=round(eta_s))} left")
    return "  ".join(parts)


def _bar(shown: bool, **options: Any) -> tqdm[NoReturn]:
    columns, lines = shutil.get_terminal_size()  # tqdm shows nothing where a terminal gives no size
    size: dict[str, Any] = {"ncols": columns - 1, "nrows": lines}
    return tqdm(disable=not shown, delay=_DELAY_SECONDS, leave=False, **size | options)
