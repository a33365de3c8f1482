"""`teach`: label the photos of a folder in a browser, with a model that learns from each label."""

import argparse
from dataclasses import fields
from importlib.util import find_spec
from typing import Any

from elastic_keras.cli.flags import parsed_by
from elastic_keras.cli.guard import ending_on_sigterm
from elastic_keras.common import console
from elastic_keras.common.crop import Crop
from elastic_keras.errors import ElasticError
from elastic_keras.live.addresses import is_address


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folder", metavar="FOLDER", help="new or empty, with unsorted photos, or with a folder for each class"
    )
    add(
        "--source",
        help="a camera to capture from: its number or device, picamera, a video file or an address",
    )
    add = parser.add_argument_group("the model", "The folder remembers these.").add_argument
    add("--model", metavar="NAME|RUN", help="a named model, or a run to start from (default: as for train)")
    add("--input_size", type=int, metavar="N", help="the side of its input in pixels (default: as for train)")
    add(
        "--crop",
        type=parsed_by(Crop.parse),
        metavar="L,T,R,B",
        help="the part of each photo and frame to look at, in pixels or shares; 0,0,1,1 is all of it",
    )
    add = parser.add_argument_group("the server").add_argument
    add(
        "--host",
        default="127.0.0.1",
        help="0.0.0.0 lets a phone in, with a token that is printed (default: only this computer)",
    )
    add("--port", type=int, default=8417, help="0 takes any that is free (default: %(default)s)")


def command(given: dict[str, Any]) -> None:
    if not all(map(find_spec, ("flask", "waitress"))):
        raise ElasticError(
            "teach needs a web server. Install the extra 'live', or run: pip install flask waitress"
        )
    if is_address(given["folder"]):  # a folder of that name would hold its password
        raise ElasticError("FOLDER must be a folder for the photos. Give the address as --source.")
    from elastic_keras.teach.serving import Wishes, serving

    wishes = Wishes(**{field.name: given[field.name] for field in fields(Wishes)})
    with ending_on_sigterm(), serving(wishes) as (access, studio):
        print("\n".join(f"Open {link}" for link in access.links()), flush=True)
        console.say("Each label is saved at once. Ctrl-C ends this.")
        studio.run()
