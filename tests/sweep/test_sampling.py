"""The points that TPE draws."""

import numpy as np
import optuna
import pytest
from optuna.study import StudyDirection
from optuna.trial import TrialState

from runner.config.compose import compose
from runner.config.sweep import read_sweep
from runner.sweep.sampling import Sampler
from tests.sweeps import RATE, config

SPACE = {RATE: {"min": 1e-5, "max": 1.0, "log": True}, "model.activation": ["relu", "tanh", "gelu"]}
STATES = [TrialState.COMPLETE] * 4 + [TrialState.PRUNED, TrialState.FAIL, TrialState.RUNNING]


@pytest.mark.parametrize("direction", [StudyDirection.MINIMIZE, StudyDirection.MAXIMIZE])
def test_each_point_is_the_one_that_optuna_draws_from_a_study_of_the_earlier_trials(direction):
    sampler = Sampler(read_sweep(compose(config({"trials": 40, "parameters": SPACE}))), direction)
    study, generator = optuna.create_study(direction=direction), np.random.default_rng(0)
    for number in range(40):
        seed = int(np.random.SeedSequence([0, number, 0]).generate_state(1)[0])
        plain = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), direction=direction)
        plain.add_trials(study.trials)
        expected = plain.ask(sampler.distributions).params

        drawn = sampler.encode(sampler.next_point(study.trials, tried=()))
        assert drawn == expected | {RATE: sampler.sweep.space[RATE].tidy(expected[RATE])}

        state = STATES[number % len(STATES)]
        value = generator.random() if state == TrialState.COMPLETE else None
        study.add_trial(
            optuna.trial.create_trial(state=state, value=value, params=drawn, distributions=sampler.distributions)
        )
