"""Tiny exports for `watch`, and a way to run that command."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from elastic_keras import cli
from elastic_keras.tasks import TASKS


@cache
def _converted(output_name, width):
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec([1, 8, 8, 3], name="pixels")])
    def serve(pixels):
        means = tf.reduce_mean(pixels, [1, 2])
        spread = tf.reduce_max(means, 1) - tf.reduce_min(means, 1)
        return {output_name: (means[:, :width] - 120) / 20, "unknown": 20 / (spread + 1)}

    with tempfile.TemporaryDirectory() as saved:
        tf.saved_model.save(tf.Module(), saved, {"serve": serve})
        return tf.lite.TFLiteConverter.from_saved_model(saved).convert()


def write_export(path="model.tflite", names=("red", "green", "blue"), task="multiclass", **about):
    """Its outputs follow an image's mean red, green and blue. A grey image is unknown to it."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(_converted(TASKS[task].output_name, len(names)))
    about = {"format_version": 3, "class_names": names, "task": task, **about}
    Path(path).with_suffix(".about.json").write_text(json.dumps(about))
    return str(path)


def watch(capsys, model, source, *flags):
    """The lines of JSON for a source that ends."""
    capsys.readouterr()
    cli.main(["watch", str(model), "--source", str(source), "--format", "json", *map(str, flags)])
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


@contextmanager
def watching(*words, stdout=None, **environment):
    """A process in which TensorFlow cannot load. It writes to out.txt and err.txt."""
    code = "import sys; sys.modules['tensorflow'] = None; from elastic_keras import cli; cli.main()"
    command = [sys.executable, "-c", code, "watch", *map(str, words)]
    with (
        open("out.txt", "w") as out,
        open("err.txt", "w") as err,
        subprocess.Popen(command, stdout=stdout or out, stderr=err, env=os.environ | environment) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def write_certificate():
    """The files of one for 127.0.0.1, which signs itself, and of its key."""
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out cert.pem"
    names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *words.split(), *names], check=True, capture_output=True)
    return os.path.abspath("cert.pem"), os.path.abspath("key.pem")
