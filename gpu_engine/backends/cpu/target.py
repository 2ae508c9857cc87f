"""The processor that code is generated for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    """LLVM's list, such as "+avx2,+fma"."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def lanes(self) -> int:
        """Floats in a vector register."""
        return 16 if self._has("avx512f") else 8 if self._has("avx2") else 4

    @property
    def registers(self) -> int:
        return 32 if self._has("avx512f") or self.is_arm else 16

    @property
    def has_quick_masks(self) -> bool:
        """Without AVX-512, a few plain stores beat a masked one, on AMD by far."""
        return self._has("avx512f")

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")
