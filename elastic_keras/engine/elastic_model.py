"""`ElasticModel`: Keras's `fit`, with a step that trains only what the time budget allows."""

import inspect
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import keras
import msgspec
import numpy as np
import tensorflow as tf

from elastic_keras.common.files import replacing
from elastic_keras.common.units import check_positive, check_rho, parse_duration
from elastic_keras.device.memory import Limit
from elastic_keras.engine import backup, slots
from elastic_keras.engine.journal import Journal
from elastic_keras.engine.loop import Loop
from elastic_keras.engine.policies import Policy, depth_within, make_policy
from elastic_keras.engine.schedule import SelectionSchedule
from elastic_keras.engine.step import Logs
from elastic_keras.engine.timer import FitTimer, Validation
from elastic_keras.errors import ElasticError, warn
from elastic_keras.graph.anatomy import dissect
from elastic_keras.graph.modes import learning_statistics, unset_norms
from elastic_keras.graph.trace import specs_of
from elastic_keras.planning.schemes import DEFAULT_SCHEME, find_scheme
from elastic_keras.profiling.profiler import Profiler

_KERAS_BATCH_SIZE = 32


@dataclass
class _State:
    """Kept apart from the model, because Keras would save and wrap whatever containers it finds there."""

    schedule: SelectionSchedule
    journal: Journal
    policy: Policy | None = None
    loop: Loop | None = None
    built_for: Any = None
    starting: bool = True
    stop_on_nan: bool = True
    backup_folders: tuple[Path, ...] = ()
    restored: backup.Backup | None = None
    timer: FitTimer | None = None
    learning_norms: list[keras.Layer] = field(default_factory=list)


class ElasticModel(keras.Model):
    """Trains `model` in place, with steps that take at most `rho` times a full training step.

    Compile and fit it as you would `model`. Every `interval` epochs it scores the tensors and chooses the
    most important set that the budget allows; gradients are computed for that set alone. The head is always
    trained, and frozen layers never are. A pretrained batch normalisation keeps its statistics, while one
    that has none yet learns them as in stock Keras. The first fit of a model on a device profiles it, and
    later fits reuse the profile.

    Args:
        model: Any Keras model.
        rho: The ceiling on a step's time, as a share of a stock full step's. At 1, everything is trained.
        budget: A ceiling on each `fit`, less any profiling: seconds, or a duration such as "90s" or "10m".
        interval: Epochs between selections; it may be a fraction.
        interval_steps: Steps between selections. It overrides `interval`.
        scheme: One of the schemes in docs/train.md. The baselines ignore `rho`.
        profile_dir: Where profiles are kept. By default ./profiles if it exists, else the user's cache.
        device_name: The profile's folder within `profile_dir`. By default it is named after the hardware.
        seed: Seeds the choice of the batches that scores are taken on.
    """

    def __init__(
        self,
        model: keras.Model,
        rho: float = 0.5,
        *,
        budget: str | float | timedelta | None = None,
        interval: float = 4,
        interval_steps: int | None = None,
        scheme: str = DEFAULT_SCHEME,
        profile_dir: str | Path | None = None,
        device_name: str | None = None,
        seed: int = 0,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if not isinstance(model, keras.Model):
            raise ElasticError(f"model must be a Keras 3 model; got a {type(model).__name__}.")
        if tf.distribute.has_strategy():
            raise ElasticError(
                "ElasticModel trains on one device. Create it outside the distribution strategy."
            )
        for method in ("train_step", "compute_loss"):
            if getattr(type(model), method) is not getattr(keras.Model, method):
                warn(f"ElasticModel uses its own step and the compiled loss, not the model's {method}.")
        check_positive("interval", interval)
        check_positive("interval_steps", interval_steps, whole=True)
        find_scheme(scheme)
        self.model = model
        self.rho = check_rho(rho)
        self._scheme = scheme
        self._seed = seed
        self._budget = None if budget is None else parse_duration(budget)
        self._profile_dir = profile_dir
        self._device_name = device_name
        self._state = _State(SelectionSchedule(interval, interval_steps), Journal())
        if hasattr(model, "output_names"):  # `compile` matches losses and metrics to outputs by these
            self.output_names = model.output_names
        self.built = model.built

    @property
    def selections(self) -> list[dict[str, Any]]:
        """Each selection so far: its `step`, `epoch`, `tensors`, predicted and measured seconds, and more."""
        return msgspec.to_builtins(self._state.journal.selections())

    def build(self, input_shape: Any) -> None:
        """The wrapped model builds itself on its first call."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self.model(inputs, training=training)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        state = self._state
        self._note_unset_norms()  # now, since a backup may then bring the statistics that they have learnt
        if self._budget and not state.timer:
            state.timer = FitTimer(self._budget)
        ours: list[keras.callbacks.Callback] = [state.schedule, *filter(None, [state.timer])]
        if isinstance(callbacks, keras.callbacks.CallbackList):
            listed = callbacks.callbacks
            for callback in ours:
                callback.set_params(callbacks.params)
                callback.set_model(self)
                if callback not in listed:
                    callbacks.append(callback)
        else:
            listed = [*keras.tree.flatten(callbacks or []), *ours]
            callbacks = listed
        state.stop_on_nan = not any(
            isinstance(callback, keras.callbacks.TerminateOnNaN) for callback in listed
        )
        backups = [callback for callback in listed if isinstance(callback, keras.callbacks.BackupAndRestore)]
        state.starting = True
        state.backup_folders = tuple(Path(callback.backup_dir) for callback in backups)
        check_rho(self.rho)
        if state.timer:
            bound = inspect.signature(super().fit).bind(
                x, y, batch_size, epochs, verbose, None, *args, **kwargs
            )
            given = bound.arguments
            validation = Validation(
                given.get("validation_data"),
                given.get("validation_split") or 0,
                given.get("validation_steps"),
                batch_size or _KERAS_BATCH_SIZE,
            )
            state.timer.start(validation)
        return super().fit(x, y, batch_size, epochs, verbose, callbacks, *args, **kwargs)

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:  # type: ignore[has-type]
            self._state.loop = None
            self.train_function = self._iterate

    def _iterate(self, iterator: Any) -> Logs:
        state = self._state
        logs: Logs = {}
        for _ in range(self.steps_per_execution):
            try:
                data = next(iterator)
            except StopIteration:
                if logs:
                    break
                raise
            data = keras.tree.map_structure(_as_tensor, data)
            if state.starting or state.loop is None:
                self._start(data, getattr(iterator, "element_spec", None))
            with learning_statistics(state.learning_norms):
                logs = self._step(data)
            if state.timer and self.stop_training:
                break
        return logs

    def _step(self, data: Any) -> Logs:
        state = self._state
        assert state.loop is not None
        state.journal.epoch = state.schedule.epoch
        reselect = state.schedule.tick()
        step = partial(state.loop.step, data, journal=state.journal)
        return state.timer.step(step, reselect) if state.timer else step(reselect)

    def _note_unset_norms(self) -> None:
        """They go on learning in later fits. A stated policy was priced with every normalisation frozen."""
        state = self._state
        if state.policy is None:
            state.learning_norms += [x for x in unset_norms(self.model) if x not in state.learning_norms]

    def _start(self, data: Any, element_spec: Any) -> None:
        """Set up for the data that this fit brings, unless the last fit's set-up still applies."""
        state = self._state
        x = keras.utils.unpack_x_y_sample_weight(data)[0]
        if not self.built:
            self(x)
        self._note_unset_norms()
        needs = (specs_of(data), [id(weight) for weight in self.model.trainable_weights], self.rho)
        if state.loop is None or needs != state.built_for:
            with learning_statistics(state.learning_norms):
                policy = state.policy or self._policy_for(x)
            specs = specs_of(data)
            if element_spec is not None:
                specs = keras.tree.map_structure(_plain_spec, element_spec)
            loop = Loop(self, policy, specs, state.schedule.interval, self._seed)
            if state.loop:
                loop.follow(state.loop)
            state.loop = loop
            state.built_for = needs
        if state.restored:
            self._carry_on(state.loop, state.restored)
        state.restored = None
        state.loop.stop_on_nan = state.stop_on_nan
        state.starting = False

    def _policy_for(self, x: Any) -> Policy:
        anatomy = dissect(self.model, specs_of(x))
        profiler = Profiler(self._profile_dir, self._device_name, bool(self.jit_compile))
        profile = partial(profiler.obtain, anatomy)
        if timer := self._state.timer:
            profile = partial(timer.off_the_clock, profile)
        return make_policy(
            find_scheme(self._scheme),
            anatomy,
            self.rho,
            self.optimizer,
            profile,
            lambda: depth_within(anatomy, Limit().room()),
        )

    def _carry_on(self, loop: Loop, saved: backup.Backup) -> None:
        if len(saved.loop["mask"]) != len(loop.policy.tensors):
            warn("The backup was made with other layers frozen, so the optimizer's momentum starts again.")
            return
        loop.restore(saved.loop, same_policy=saved.rho == self.rho)
        self._state.journal.note_selection(loop.policy, "restored")
        self._state.schedule.since = saved.since_selection

    # Files hold the user's own model, so that they load without this package.

    def save(self, *args: Any, **kwargs: Any) -> Any:
        return self.model.save(*args, **kwargs)

    def save_weights(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        state = self._state
        if not (state.loop and Path(filepath).parent in state.backup_folders):
            return self.model.save_weights(filepath, *args, **kwargs)
        saved = backup.Backup(state.loop.state(), state.schedule.since, self.rho)
        with replacing(Path(filepath)) as partial_file:
            self.model.save_weights(partial_file)
            backup.write(partial_file, self.optimizer, saved)

    def load_weights(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        self.model.load_weights(filepath, *args, **kwargs)
        if Path(filepath).parent in self._state.backup_folders:
            slots.build(self.optimizer, self.trainable_weights)
            self._state.restored = backup.read(filepath, self.optimizer)


def with_policy(model: keras.Model, policy: Policy, **options: Any) -> ElasticModel:
    """An `ElasticModel` that follows `policy`, and so needs no profile."""
    elastic = ElasticModel(model, **options)
    elastic._state.policy = policy
    return elastic


def _as_tensor(value: Any) -> Any:
    if isinstance(value, tf.experimental.Optional):  # how Keras carries None through tf.data
        return None
    return tf.convert_to_tensor(value) if isinstance(value, np.ndarray) else value


def _plain_spec(spec: Any) -> Any:
    return spec if isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec) else None
