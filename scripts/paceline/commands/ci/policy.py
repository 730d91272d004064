"""Hold a change to the stricter of its base's gate and its own. docs/ci.md gives the rules."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from paceline.analysis.margins import margin_for
from paceline.config.devices import Device
from paceline.config.keys import Config, Model, Quality, Timing, Waiver
from paceline.config.sections import Section
from paceline.config.shapes import shape_label
from paceline.plan.jobs import USUAL_SOAK_S
from paceline.plugins.metric import SUITE
from paceline.plugins.precisions import LANGUAGE_LIMITS, TOLERANCES

# A setting that is left out stands for a value between these two. Lower is stricter.
Range = tuple[float, float]
Part = TypeVar("Part", bound=Section)


@dataclass
class Policy:
    old: Config
    new: Config
    is_accepted: bool
    # These are the ways in which the change is looser. They take effect only once it is accepted.
    looser: list[str] = field(default_factory=list)

    def holds_back(self, what: str) -> bool:
        """Note a way in which the change is looser, and say whether the base's setting stays."""
        self.looser += [] if what in self.looser else [what]
        return not self.is_accepted

    def config(self) -> Config:
        """Give the change's config, with the sections that judge a run held to the base's."""
        sections = {"timing": self._timing(), "gates": self._gates()}
        return self.new.model_copy(
            update=sections | {"waivers": self._waivers(), "quality": self._quality()}
        )

    def model(self, old: Model, new: Model, held: Config, devices: list[Device]) -> Model:
        """`held` is the config that judges the run, and the model runs on `devices`."""
        where, was = f"the model {new.name}", self.old.timing_of(old).threshold
        if held.timing_of(new).threshold > was and self._keeps(where, "threshold", old, new):
            new = _with(new, threshold=was)
        if new.may_differ and not old.may_differ and self._keeps(where, "may_differ", old, new):
            new = _with(new, may_differ=False)
        ranges = _tolerances(old, self.old.devices), _tolerances(new, devices)
        new = self._stricter(where, "tolerance", old, new, *ranges)
        for choice in (choice for choice in old.scenarios if choice not in new.scenarios):
            options = "".join(f", {key}: {value}" for key, value in choice.options.items())
            if self.holds_back(f"{where} drops the scenario {choice.name}{options}"):
                new = _with(new, scenarios=[*new.scenarios, choice])
        new = self._evaluation(where, old, new)
        # The planner runs both sides at the shapes of both.
        for label in sorted(_shapes(old) - _shapes(new)):
            self.holds_back(f"{where} drops the shape {label}")
        return new

    def _evaluation(self, where: str, old: Model, new: Model) -> Model:
        was, now = old.evaluate, new.evaluate
        if was and now:
            limits = {"metrics", "threshold", "margin"}
            is_stricter = (
                was.model_dump(exclude=limits) == now.model_dump(exclude=limits)
                and set(was.metrics) <= set(now.metrics)
                and now.threshold <= was.threshold
                and now.held_margin <= was.held_margin
            )
            if is_stricter:
                return new
        # To add it is looser too, since a lower precision's error then no longer counts.
        how = "changes" if was and now else "drops" if was else "adds"
        is_held = was != now and self.holds_back(f"{where} {how} `evaluate`")
        return _with(new, evaluate=was) if is_held else new

    def device(self, old: Device, new: Device) -> Device:
        where = f"the device {new.name}"
        if new.optional and not old.optional and self._keeps(where, "optional", old, new):
            new = _with(new, optional=False)
        usual, has_graphs = TOLERANCES[old.precision], any(m.kind.is_ready for m in self.new.models)
        was, now = old.tolerance or usual, new.tolerance or TOLERANCES[new.precision]
        if old.tolerance and not new.tolerance and has_graphs:
            # A precision that is built into a graph may widen the default.
            now = max(TOLERANCES.values())
        key = "tolerance" if old.tolerance != new.tolerance else "precision"
        if now > was and self._keeps(where, key, old, new):
            is_default = not old.tolerance and TOLERANCES[new.precision] <= usual
            return _with(new, tolerance=None if is_default else was)
        return new

    def _timing(self) -> Timing:
        old, new = self.old.timing, self.new.timing
        if new.threshold > old.threshold and self._keeps("timing", "threshold", old, new):
            new = _with(new, threshold=old.threshold)
        new = self._stricter("timing", "margin", old, new, _margins(self.old), _margins(self.new))
        # Less makes it easier to pass, and more makes it harder to be called slower.
        if new.confidence != old.confidence and self._keeps("timing", "confidence", old, new):
            new = _with(new, confidence=old.confidence)
        totals = [timing.total_budget_s or math.inf for timing in (old, new)]
        key = "budget_s" if old.total_budget_s == new.total_budget_s else "total_budget_s"
        is_shorter = new.most_s < old.most_s or totals[1] < totals[0]
        if is_shorter and self._keeps("timing", key, old, new):
            budgets = {"budget_s", "total_budget_s"}
            kept = old.model_dump(exclude_unset=True, include=budgets)
            new = Timing(**new.model_dump(exclude_unset=True, exclude=budgets), **kept)
        soaks = [timing.soak_s or min(USUAL_SOAK_S, timing.most_s) for timing in (old, new)]
        return self._stricter("timing", "soak_s", old, new, *((-s, -s) for s in soaks))

    def _gates(self) -> dict[str, Any]:
        gates = dict(self.new.gates)
        for name in (name for name in {**self.old.gates, **gates}):
            was, now = self.old.gates.get(name), gates.get(name)
            is_looser = was != now and _limits(self.new, name)[1] > _limits(self.old, name)[0]
            if is_looser and self.holds_back(f"gates: {name} {_shown(was)} → {_shown(now)}"):
                gates = {k: v for k, v in (gates | {name: was}).items() if v is not None}
        return gates

    def _waivers(self) -> list[Waiver]:
        kept = []
        for waiver in self.new.waivers:
            shared = [both for old in self.old.waivers if (both := _overlap(old, waiver))]
            terms = (
                f"{waiver.metric} of {waiver.model}, up to {waiver.up_to:g} until {waiver.until}"
            )
            is_looser = waiver not in shared and self.holds_back(f"a waiver for {terms}")
            kept += shared if is_looser else [waiver]
        return kept

    def _quality(self) -> Quality:
        old, new = self.old.quality, self.new.quality
        for key in ("data", "mode", "norm", "max_length"):
            if getattr(old, key) != getattr(new, key) and self._keeps("quality", key, old, new):
                new = _with(new, **{key: getattr(old, key)})
        limits = {"tolerance": "loss_drift", "kl_divergence": "kl_divergence"}
        for key, limit in (limits | {"token_agreement": "token_agreement"}).items():
            sign, usual = -1 if key == "token_agreement" else 1, LANGUAGE_LIMITS.values()
            given = (getattr(quality, key) for quality in (old, new))
            ranges = (_range(sign * (g or getattr(u, limit)) for u in usual) for g in given)
            new = self._stricter("quality", key, old, new, *ranges)
        return new

    def _stricter(self, where: str, key: str, old: Part, new: Part, *ranges: Range) -> Part:
        """Take the change's value only if it is sure to be no looser."""
        is_looser = getattr(old, key) != getattr(new, key) and ranges[1][1] > ranges[0][0]
        if is_looser and self._keeps(where, key, old, new):
            return _with(new, **{key: getattr(old, key)})
        return new

    def _keeps(self, where: str, key: str, old: Section, new: Section) -> bool:
        was, now = (_shown(getattr(section, key)) for section in (old, new))
        return (
            self.holds_back(f"{where}: {key} {was} → {now}") if was != now else not self.is_accepted
        )


def _with(section: Part, **values: Any) -> Part:
    return section.model_copy(update=values)


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "default" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _range(values: Iterable[float]) -> Range:
    ordered = sorted(values)
    return ordered[0], ordered[-1]


def _shapes(model: Model) -> set[str]:
    if not model.takes_shapes:
        return set()
    return set(map(shape_label, model.shapes)) if model.shapes else {"that is its default"}


def _tolerances(model: Model, devices: list[Device]) -> Range:
    built_in = TOLERANCES.values() if model.kind.is_ready else [0.0]
    return _range(
        model.tolerance or device.tolerance or max(TOLERANCES[device.precision], own)
        for device in devices
        for own in built_in
    )


def _thresholds(config: Config) -> Range:
    return _range(config.timing_of(model).threshold for model in config.models)


def _margins(config: Config) -> Range:
    return _range(config.timing.margin or margin_for(t) for t in _thresholds(config))


def _limits(config: Config, gate: str) -> Range:
    if (given := config.gates.get(gate)) is not None:
        return _range([given or math.inf])
    if gate == "latency":
        return _range([config.timing.threshold])
    if gate == "mean_latency":
        return _thresholds(config)
    if gate == SUITE:
        return _thresholds(config)[0] / 2, _thresholds(config)[1]
    default = getattr(config.loaded.metrics.get(gate), "default_gate", None)
    return _range([default.fraction if default else math.inf])


def _overlap(old: Waiver, new: Waiver) -> Waiver | None:
    """Give what both waivers excuse."""
    places = {key: {getattr(w, key) for w in (old, new)} - {None} for key in ("branch", "device")}
    if (old.model, old.metric) != (new.model, new.metric) or any(
        len(p) > 1 for p in places.values()
    ):
        return None
    narrowest = {key: names.pop() for key, names in places.items() if names}
    return _with(new, up_to=min(old.up_to, new.up_to), until=min(old.until, new.until), **narrowest)
