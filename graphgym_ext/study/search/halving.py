"""Which trials are proposed, and which go on.

Both are pure functions of the scores. So a search resumes, or grows, by starting again and finding
the scores that it needs in the journal. Trials start in waves whose bounds do not depend on their
number, and in each round every wave climbs one rung, which keeps the workers busy.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

import optuna

from graphgym_ext.config.tree import Config
from graphgym_ext.results.search import Range, Score, quiet_study

Keys = dict[str, Any]

RUNGS = (0.06, 0.18, 0.5, 1.0)  # Shares of a run.
_KEPT = 1 / 3
_WAVE = 12
_FEWEST_EPOCHS = 5


def waves(trials: int) -> Iterator[tuple[range, bool]]:
    """Yields each wave's trials, and whether more trials would leave it as it is."""
    start = 0
    while start < trials:
        stop = start + _WAVE * max(1, start // (4 * _WAVE) * 2)
        yield range(start, min(stop, trials)), stop <= trials
        start = stop


def pause_epoch(config: Config, rung: int) -> int:
    """Returns where a trial pauses. Its schedule is always that of the whole run."""
    optim, train = config["optim"], config["train"]
    most = optim["max_epoch"]
    if rung == len(RUNGS) - 1:
        return most
    warm_up = optim["num_warmup_epochs"] if "warmup" in optim["scheduler"] else 0
    likely = min(most, warm_up + 4 * train["patience"]) if train["patience"] else most
    epoch = warm_up + max(_FEWEST_EPOCHS, round(RUNGS[rung] * (likely - warm_up)))
    return min(most, math.ceil(epoch / train["eval_period"]) * train["eval_period"])


def most_epochs(config: Config, trials: int) -> int:
    """Returns what one split's search costs at most, if its trials are as long as this config."""
    total = 0
    for wave, _ in waves(trials):
        going, done = len(wave), 0
        for rung in range(len(RUNGS)):
            total += going * (pause_epoch(config, rung) - done)
            going, done = math.ceil(going * _KEPT), pause_epoch(config, rung)
    return total


class Proposals:
    """A cell's trials, which all its splits share. Optuna draws them.

    They are spread evenly at first. Later waves learn from the scores if ``adaptive``, which would
    leak with several splits: one split's validation items are another's test items.
    """

    def __init__(self, ranges: list[Range], seed: int, adaptive: bool) -> None:
        self.ranges, self.seed, self.adaptive = ranges, seed, adaptive
        self.trials: list[Keys] = []
        self._space = {found.key: found.distribution() for found in ranges}
        self._even = quiet_study("QMCSampler", scramble=True, seed=seed)

    def draw(self, wave: range, gains: Sequence[Sequence[float]]) -> None:
        """Draws a wave, given what each earlier trial has gained at each rung."""
        if wave.start < len(self.trials):
            return
        study, learns = self._even, self.adaptive and wave.start > 0
        if learns:
            seed = (self.seed + wave.start) % 2**32
            study = quiet_study("TPESampler", seed=seed, multivariate=True)
            study.add_trials(map(self._past, self.trials, gains))
        for _ in wave:
            trial = study.ask(self._space)
            self.trials.append({r.key: r.from_draw(trial.params[r.key]) for r in self.ranges})
            if not learns:
                study.tell(trial, 0.0)

    def _past(self, keys: Keys, gains: Sequence[float]) -> optuna.trial.FrozenTrial:
        # Optuna ranks pruned trials by how far they came, and then by their value there.
        return optuna.trial.create_trial(
            state=optuna.trial.TrialState.PRUNED,
            params={found.key: found.to_draw(keys[found.key]) for found in self.ranges},
            distributions=self._space,
            intermediate_values=dict(enumerate(gains)),
        )


class Halving:
    """One split's search. Give :meth:`advance` the scores of ``wanted`` until that is empty."""

    def __init__(self, proposals: Proposals, trials: int, higher_is_better: bool) -> None:
        self.proposals, self.sign = proposals, 1 if higher_is_better else -1
        self.scores: list[list[Score]] = [
            [] for _ in range(trials)
        ]  # At each rung that it reached.
        self._waiting = waves(trials)
        self._climbing: list[tuple[list[int], bool]] = []
        self._start_wave()

    @property
    def wanted(self) -> list[tuple[int, int]]:
        """The trials of this round, each with its rung."""
        return [(t, len(self.scores[t])) for trials, _ in self._climbing for t in trials]

    def advance(self, scores: Sequence[Score]) -> list[int]:
        """Ends a round. Returns the trials that will never go on, however the search grows."""
        for (trial, _), score in zip(self.wanted, scores, strict=True):
            self.scores[trial].append(score)
        climbing, self._climbing, over = self._climbing, [], []
        for trials, settled in climbing:
            if kept := self._promoted(trials):
                self._climbing.append((kept, settled))
            over += [trial for trial in trials if settled and trial not in kept]
        self._start_wave()
        return over

    @property
    def winner(self) -> int | None:
        """The best of the trials that ran to their end or, if none did, of all."""
        scored = [t for t, scores in enumerate(self.scores) if scores[-1].val is not None]
        complete = [t for t in scored if self.scores[t][-1].status == "complete"]
        return max(complete or scored, key=lambda t: self._merit(t, -1), default=None)

    def _start_wave(self) -> None:
        if found := next(self._waiting, None):
            wave, settled = found
            gains = [
                [
                    self._merit(trial, rung)[0]
                    for rung, score in enumerate(scores)
                    if score.val is not None
                ]
                for trial, scores in enumerate(self.scores[: wave.start])
            ]
            self.proposals.draw(wave, gains)
            self._climbing.append((list(wave), settled))

    def _merit(self, trial: int, rung: int) -> tuple[float, float, int]:
        score = self.scores[trial][rung]
        if score.val is None:
            return -math.inf, -math.inf, -trial
        return self.sign * score.val, -(score.loss or 0), -trial

    def _promoted(self, trials: list[int]) -> list[int]:
        """Takes a wave's best third, but none outside the best third of all that came as far.

        A low learning rate starts slowly. So half of the places go to the wave's slower half.
        """
        rung = len(self.scores[trials[0]]) - 1
        if rung == len(RUNGS) - 1:
            return []
        peers = [trial for trial, scores in enumerate(self.scores) if len(scores) > rung]
        peers.sort(key=lambda trial: self._merit(trial, rung), reverse=True)
        alive = [t for t in peers if t in trials and self.scores[t][rung].val is not None]
        places, leaders = math.ceil(len(trials) * _KEPT), peers[: math.ceil(len(peers) * _KEPT)]
        rates = {t: self.proposals.trials[t].get("optim.base_lr", 0) for t in trials}
        slow = [t for t in alive if rates[t] < median(rates.values())][: places // 2]
        return sorted([*slow, *(t for t in alive if t in leaders and t not in slow)][:places])
