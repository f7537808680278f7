"""The search, in stages. Each changes one dimension of the best settings so far, and runs only what could beat them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...scoring.readout import FastSetting
from ...settings import Order, Tail
from .costs import Cost
from .fitting import Fit
from .judges import Judge
from .wishes import Search

_KEPT_FRACTIONS = (1.0, 0.5, 0.25)
# Leaner settings need about as many layers as RidgeRank's own form does.
_NEARBY_LAYERS = 3
# A codec needs some quality to spare, so settings a little costlier than the best are measured too.
_WORTH_MEASURING = 1.5
# Components, as shares of the band's channels.
_CODEC_SHARES = (1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64)
_COMPONENT_STEP = 32
_MOST_CODED_BANDS = 3
_MOST_IN_INT8 = 2


@dataclass(frozen=True)
class Ground:
    """What the search runs on."""

    order: Order  # the model's own, unless the store suits only prefixes
    layers: int
    layer_channels: int  # a token's keys and values
    has_visual_tokens: bool
    most_components: Callable[[FastSetting], int]  # that the samples can fit
    int8_pays: bool
    cost: Callable[[FastSetting], Cost]
    measure: Callable[[FastSetting, range], None]  # the setting at these depths, into `fits`
    fits: dict[FastSetting, Fit]


def plain_setting(ground: Ground, search: Search) -> FastSetting:
    """RidgeRank's own form at full depth, but for what the user named. It has no codec yet."""
    return FastSetting(
        search.order or "document-first",
        search.depth or ground.layers,
        search.keep or 1.0,
        search.pattern,
        search.first or 0,
        search.tail or "whole",
        int8=bool(search.int8),
    )


class Stages:
    def __init__(self, ground: Ground, search: Search, judge: Judge) -> None:
        self._ground = ground
        self._search = search
        self._judge = judge
        self._plain = plain_setting(ground, search)
        self._may_round = search.int8 is None and ground.int8_pays

    def run(self) -> None:
        search, plain = self._search, self._plain
        if not search.has_bar:
            plain = replace(plain, components=search.components or 0)
        self._sweep(plain, self._depths(plain))
        if plain.uses_prefix and search.has_bar:
            self._shorten()
        self._subsample(self._cheapest(self._holding()) or plain)
        if plain.uses_prefix and search.has_bar:
            # Both at once first: a band with enough quality to spare for both beats a narrower one without int8.
            if self._may_round:
                self._compress(int8=True)
            if not any(setting.components for setting in self.adequate()):
                self._compress(int8=plain.int8)
            self._compress_best()
            self._round_products()
        # A model that was trained document first reads poorly the other way, so for it that is the last resort.
        may_swap = self._ground.order == "query-first" or not self.adequate()
        if may_swap and not search.order and not search.needs_prefix:
            other = replace(plain, order="query-first")
            for keep in self._fractions():
                self._sweep_cheaper(replace(other, keep=keep))

    def adequate(self) -> list[FastSetting]:
        """Cheapest first. One that costs as much as `exact` is passed over, unless the user left no other."""
        ground, budget = self._ground, self._search.max_bytes
        allowed = list(filter(self._search.allows, ground.fits))
        good = [
            setting
            for setting in allowed
            if self._holds(setting)
            and (len(allowed) == 1 or ground.cost(setting).cost < 1)
            and (budget is None or ground.cost(setting).bytes <= budget)
        ]
        return sorted(good, key=self._price)

    def _shorten(self) -> None:
        """For each tail, the latest start of the band that holds, by bisection."""
        search = self._search
        if not (anchor := self._cheapest(self._holding())):
            return
        deepest = search.depth or min(anchor.depth + _NEARBY_LAYERS, self._ground.layers)
        nearby = range(search.depth or max(anchor.depth - _NEARBY_LAYERS, 1), deepest + 1)
        tails: Sequence[Tail] = [search.tail] if search.tail else ["bare", "short"]
        for tail in tails:
            holds, fails = -1, min(deepest, self._ground.layers // 2 + 1)
            if search.first is not None:
                holds, fails = search.first - 1, search.first + 1
            while fails - holds > 1:
                first = (holds + fails) // 2
                setting = replace(anchor, first=first, tail=tail)
                bound = _WORTH_MEASURING * min(map(self._work, self._holding()))
                depths = [own for own in nearby if own > first and self._work(replace(setting, depth=own)) < bound]
                # With none to run, only a later start could be cheap enough.
                holds, fails = (first, fails) if not depths or self._sweep(setting, depths) else (holds, first)

    def _subsample(self, setting: FastSetting) -> None:
        deepest = self._search.depth or min(setting.depth + _NEARBY_LAYERS, self._ground.layers)
        for keep in self._fractions()[1:]:
            fewer = replace(setting, keep=keep, depth=deepest)
            if not self._holding() or not self._sweep_cheaper(fewer, setting.depth):
                return

    def _compress(self, int8: bool) -> None:
        """The cheapest bands first. After one fails, only one with enough quality to spare is tried."""
        if self._search.components == 0:
            return
        needed = 0.0
        tried = 0
        for plain in sorted(self._holding(), key=self._work):
            if tried == _MOST_CODED_BANDS:
                return
            if self._slack(plain) >= needed and (codecs := list(self._codecs(replace(plain, int8=int8)))):
                tried += 1
                for coded in codecs:
                    if not self._sweep(coded, [coded.depth]):
                        needed = self._slack(plain) - self._slack(coded)
                        break
                else:
                    return

    def _compress_best(self) -> None:
        """A named codec or a budget may rule out all else. Then the band with the most quality to spare is tried."""
        ground, search = self._ground, self._search
        if self.adequate() or search.components == 0 or not (search.components or search.max_bytes):
            return
        uncoded = [own for own in ground.fits if own.uses_prefix and not own.components]
        best = max([own for own in uncoded if ground.cost(own).cost < 1] or uncoded, key=self._slack)
        for coded in self._codecs(best):
            if not self._sweep(coded, [coded.depth]):
                return

    def _codecs(self, plain: FastSetting) -> Iterator[FastSetting]:
        """Largest first, of those that would beat the best setting so far."""
        if self._search.components:
            sizes = [self._search.components]
        else:
            channels = plain.band * self._ground.layer_channels
            most = self._ground.most_components(plain)
            sizes = [round(min(channels * share, most) / _COMPONENT_STEP) * _COMPONENT_STEP for share in _CODEC_SHARES]
        for components in filter(None, dict.fromkeys(sizes)):
            if self._could_win(coded := replace(plain, components=components)):
                yield coded

    def _round_products(self) -> None:
        if self._may_round:
            for setting in self.adequate()[:_MOST_IN_INT8]:
                rounded = replace(setting, int8=True)
                if self._could_win(rounded):
                    self._sweep(rounded, [rounded.depth])

    def _sweep_cheaper(self, deepest: FastSetting, least: int = 1) -> bool:
        depths = [own for own in self._depths(deepest) if own >= least and self._could_win(replace(deepest, depth=own))]
        return bool(depths) and self._sweep(deepest, depths)

    def _sweep(self, setting: FastSetting, depths: Sequence[int]) -> bool:
        """Whether it holds at any of these depths, which run without a gap."""
        settings = [replace(setting, depth=depth) for depth in depths]
        if new := [own for own in settings if own not in self._ground.fits]:
            self._ground.measure(new[-1], range(new[0].depth, new[-1].depth + 1))
        return any(map(self._holds, settings))

    def _could_win(self, setting: FastSetting) -> bool:
        budget = self._search.max_bytes
        fits = budget is None or self._ground.cost(setting).bytes <= budget
        return fits and all(self._price(setting) < self._price(best) for best in self.adequate()[:1])

    def _depths(self, deepest: FastSetting) -> range:
        return range(self._search.depth or deepest.first + 1, deepest.depth + 1)

    def _fractions(self) -> Sequence[float]:
        if self._search.keep or not self._ground.has_visual_tokens:
            return [self._plain.keep]
        return _KEPT_FRACTIONS

    def _holding(self) -> list[FastSetting]:
        return list(filter(self._holds, self._ground.fits))

    def _cheapest(self, settings: Sequence[FastSetting]) -> FastSetting | None:
        return min(settings, key=self._work, default=None)

    def _holds(self, setting: FastSetting) -> bool:
        return self._slack(setting) >= 0

    def _slack(self, setting: FastSetting) -> float:
        return self._judge.slack(self._ground.fits[setting])

    def _price(self, setting: FastSetting) -> float:
        return self._ground.cost(setting).price

    def _work(self, setting: FastSetting) -> float:
        return self._ground.cost(setting).cost
