"""What Optuna decides. Each call rebuilds its study from our own rows, so it stores nothing."""

from collections.abc import Sequence

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState, create_trial

from epochal.app.sweeps.spec import Dimension, Point, SweepSpec, positions
from epochal.app.sweeps.store import Trial

# Halving at the median would often stop the slow starter that wins in the end.
_PRUNER = optuna.pruners.PercentilePruner(75, n_startup_trials=4, n_warmup_steps=3)
_FEWEST_RANDOM_TRIALS, _MOST_RANDOM_TRIALS = 4, 10

optuna.logging.set_verbosity(optuna.logging.WARNING)


def propose(spec: SweepSpec, trials: Sequence[Trial]) -> Point:
    """The next point to try. It is none of the earlier ones."""
    sampler = optuna.samplers.TPESampler(
        seed=spec.seed + len(trials) * 2**20,
        n_startup_trials=min(_MOST_RANDOM_TRIALS, max(_FEWEST_RANDOM_TRIALS, spec.trials // 3)),
        constant_liar=True,  # keeps away from the trials in flight
    )
    study = optuna.create_study(direction=spec.direction, sampler=sampler)
    distributions = {path: _distribution(dimension) for path, dimension in spec.space.items()}
    for trial in trials:
        # One that failed counts as pruned, and so as bad: Optuna learns nothing from failures.
        ended = TrialState.PRUNED if trial.score is None else TrialState.COMPLETE
        state = ended if trial.outcome else TrialState.RUNNING
        study.add_trial(
            create_trial(
                state=state, value=trial.score, params=trial.point, distributions=distributions
            )
        )
    point: Point = study.ask(distributions).params
    tried = [trial.point for trial in trials]
    for _ in tried:
        if point in tried:
            point = _next_in_grid(spec, point)
    return point


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, list):
        return CategoricalDistribution(range(len(dimension)))
    if grid := positions(dimension):
        return IntDistribution(grid[0], grid[-1], log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _next_in_grid(spec: SweepSpec, point: Point) -> Point:
    """Count on as an odometer does, which passes every point before it meets one again."""
    point = dict(point)
    for path, dimension in spec.space.items():
        if grid := positions(dimension):
            point[path] = point[path] + 1 if point[path] < grid[-1] else grid[0]
            if point[path] != grid[0]:
                break
    return point


def is_hopeless(losses: Sequence[float], finished: Sequence[Sequence[float]]) -> bool:
    """Each sequence is a trial's lowest loss after each equal part of its epochs."""
    study = optuna.create_study()
    for curve in finished:
        study.add_trial(
            create_trial(value=curve[-1], intermediate_values=dict(enumerate(curve, 1)))
        )
    running = create_trial(state=TrialState.RUNNING, intermediate_values=dict(enumerate(losses, 1)))
    return _PRUNER.prune(study, running)
