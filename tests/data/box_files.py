"""One set of boxes, and a writer for each format and layout. A writer gives the ways to name its data."""

import json
from pathlib import Path

import numpy as np
from listings import write
from PIL import Image

WIDTH, HEIGHT = 60, 40
CLASSES = ["no", "café, big"]
SPLITS = ["train"] * 5 + ["validation"] * 2 + ["test"] * 2
BOXES = {
    f"{10 * number}.png": [
        (
            CLASSES[(number + index) % 2],
            3 * number + index,
            10 * index,
            30 + 3 * number,
            12 + 10 * index + number,
        )
        for index in range(number % 3 + 1)
    ]
    for number in range(len(SPLITS))
} | {"10.png": []}
SET = list(zip(BOXES, SPLITS, BOXES.values(), strict=True))
SHORT = {"train": "train", "validation": "val", "test": "test"}
ROBOFLOW = SHORT | {"validation": "valid"}


def photo(path, size=(WIDTH, HEIGHT)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    seed = int.from_bytes(Path(path).name.encode(), "big")
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).save(path)


def photos(place="d/images", names=SHORT):
    for name, split, _ in SET:
        photo(Path(place.format(names[split]), name))


def in_split(wanted):
    return [(name, boxes) for name, split, boxes in SET if split == wanted]


def voc_text(boxes, size=(WIDTH, HEIGHT), name="renamed since.jpg"):
    objects = "".join(
        f"<object><name>{label}</name><difficult>{left % 2}</difficult>"
        "<part><name>ear</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
        f"<bndbox><xmin>{left}</xmin><xmax>{right}.0</xmax><ymin> {top} </ymin><ymax>{bottom}</ymax></bndbox>"
        "</object>"
        for label, left, top, right, bottom in boxes
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"\ufeff<annotation><filename>{name}</filename>{stated}{objects}</annotation>"


def voc():
    photos("d/VOC2007/JPEGImages")
    for name, _, boxes in SET:
        write(f"d/VOC2007/Annotations/{name[:-4]}.xml", voc_text(boxes))
    lists = {short: in_split(split) for split, short in SHORT.items()}
    for short, images in (lists | {"trainval": lists["train"] + lists["val"]}).items():
        write(f"d/VOC2007/ImageSets/Main/{short}.txt", "\r\n".join(name[:-4] for name, _ in images))
    write("d/VOC2007/ImageSets/Segmentation/test.txt", "0")
    photos("d/VOC2007/previews")
    return ["d", "d/VOC2007"]


def voc_from_roboflow_with_shrunk_photos():
    photos("d/{}", ROBOFLOW)
    for name, split, boxes in SET:
        larger = [(label, *(3 * edge for edge in edges)) for label, *edges in boxes]
        write(f"d/{ROBOFLOW[split]}/{name[:-4]}.xml", voc_text(larger, (3 * WIDTH, 3 * HEIGHT)))
    return ["d"]


def yolo_text(boxes, outlines=False):
    def numbers(left, top, right, bottom):
        if outlines:
            return [left, top, right, top + 1, left + 1, bottom]
        return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]

    def shares(edges):
        return " ".join(f"{value / (WIDTH, HEIGHT)[n % 2]:.5f}" for n, value in enumerate(numbers(*edges)))

    return "".join(f"{CLASSES.index(label)} {shares(edges)}\r\n" for label, *edges in boxes)


def yolo():
    names = {"train": "a", "validation": "b", "test": "test"}
    photos("d/images/{}", names)
    for name, split, boxes in SET:
        if boxes:
            write(f"d/labels/{names[split]}/{name[:-4]}.txt", yolo_text(boxes))
    settings = "train: images/a  # most\nval: [images/b]\ntest: images/test\nnames:\n  0: no\n  1: café, big"
    return [
        "d",
        write("d/data.yaml", f"path: /content/drive/d\n{settings}"),
        write("yolo/data/mine.yml", f"path: ../d\n{settings}"),
    ]


def yolo_outlines_from_roboflow():
    photos("d/{}/images", ROBOFLOW)
    for name, split, boxes in SET:
        write(f"d/{ROBOFLOW[split]}/labels/{name[:-4]}.txt", yolo_text(boxes, outlines=True))
    write("d/README.roboflow.txt", "9 images")
    write("d/a/labels/0.txt", "0 0.5 0.5 0.1 0.1 0.87")
    places = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    return ["d", write("d/data.yaml", f"{places}nc: 2\nnames: {CLASSES}\nroboflow:\n  version: 1")]


def darknet():
    photos("d/obj")
    for name, _, boxes in SET:
        write(f"d/obj/{name[:-4]}.txt", yolo_text(boxes))
    for split, short in ROBOFLOW.items():
        write(f"d/{short}.txt", "\n".join(f"data\\obj\\{name}" for name, _ in in_split(split)))
    write("d/obj.names", "\n".join(CLASSES))
    return ["d"]


def coco_document(images):
    annotations = [
        {"image_id": name, "category_id": 1.0 + CLASSES.index(label), "iscrowd": "0"}
        | ({"bbox": [x, y, right - x, bottom - y]} if x % 2 else {"segmentation": [[x, y, right, bottom]]})
        for name, boxes in images
        for label, x, y, right, bottom in boxes
    ]
    return {
        "images": [{"id": name, "file_name": name, "width": WIDTH, "height": HEIGHT} for name, _ in images],
        "annotations": annotations,
        "categories": [{"id": number, "name": name} for number, name in enumerate(["project", *CLASSES])],
    }


def coco():
    photos("d/{}2017")
    for split, short in SHORT.items():
        document = coco_document(in_split(split))
        write(f"d/annotations/instances_{short}2017.json", document)
        captions = document | {"annotations": [{"image_id": "0.png", "caption": "A cup"}]}
        write(f"d/annotations/captions_{short}2017.json", captions)
    return ["d", "d/annotations"]


def coco_from_roboflow():
    photos("d/{}", ROBOFLOW)
    for split, short in ROBOFLOW.items():
        write(f"d/{short}/_annotations.coco.json", coco_document(in_split(split)))
    return ["d"]


def table_text(titles, numbers, images=SET, separator=","):
    lines = [titles] if titles else []
    for name, split, boxes in images:
        rows = [[f'"{label}"', *numbers(*edges)] for label, *edges in boxes]
        rows = rows or [["", *[""] * len(numbers(0, 0, 0, 0))]]
        lines += [separator.join(map(str, [name, *row, split])) for row in rows]
    return "\n".join(lines)


def tables():
    photos()

    def shares(left, top, right, bottom):
        values = (left + right) / 120, (top + bottom) / 80, (right - left) / 60, (bottom - top) / 40
        return [f"{value:.6f}".replace(".", ",") for value in values]

    def sized(left, top, right, bottom):
        return [left, top, right - left, bottom - top]

    texts = [
        table_text("\ufeffFile,Class,XMin,XMax,YMin,YMax,Split", lambda a, b, c, d: [a, c, b, d]),
        table_text("image\tname\tx\ty\tw\th\tset", sized, separator="\t"),
        table_text("image;label;x;y;width;height;set", shares, separator=";"),
        table_text("image,kind,bbox,set", lambda *edges: [f'"{sized(*edges)}"']),
        table_text("image,kind,bbox,set", lambda *edges: [" ".join(map(str, edges))]),
        table_text("image,label,x1,y1,x2,y2,x3,y3,set", lambda a, b, c, d: [a, b, c, b, c, d]),
        table_text("image,class,x1,y1,x2,y2,width,height,set", lambda *edges: [*edges, *sized(*edges)[2:]]),
        table_text(
            "image_name,label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_width,image_height,set",
            lambda *edges: [*(2 * value for value in sized(*edges)), 2 * WIDTH, 2 * HEIGHT],
        ),
        table_text("", lambda *edges: edges),
    ]
    return [write(f"d/boxes{number}.csv", text) for number, text in enumerate(texts)]


def tables_from_roboflow():
    photos("d/{}", ROBOFLOW)
    for split, short in ROBOFLOW.items():
        images = [(name, "", boxes) for name, boxes in in_split(split) if boxes]
        titles = "filename,class,width,height,xmin,ymin,xmax,ymax,"
        write(
            f"d/{short}/_annotations.csv", table_text(titles, lambda *edges: [WIDTH, HEIGHT, *edges], images)
        )
    return ["d"]


def hugging_face():
    photos("d/{}")
    for split, short in SHORT.items():
        rows = [
            {
                "file_name": name,
                "objects": {
                    "bbox": [[x, y, right - x, bottom - y] for _, x, y, right, bottom in boxes],
                    "category": [box[0] for box in boxes],
                },
            }
            for name, boxes in in_split(split)
        ]
        write(f"d/{short}/metadata.jsonl", "\n".join(map(json.dumps, rows)))
    return ["d"]


def label_studio():
    photos()

    def region(label, x, y, right, bottom):
        place = {"x": x / 0.6, "y": y / 0.4}
        if x % 3 == 1:  # a quarter turn about its top right corner
            place = {"x": right / 0.6, "y": y / 0.4, "rotation": 90}
            return place | {
                "width": (bottom - y) / 0.6,
                "height": (right - x) / 0.4,
                "rectanglelabels": [label],
            }
        if x % 3 == 2:
            return {"points": [[x / 0.6, y / 0.4], [right / 0.6, bottom / 0.4]], "polygonlabels": [label]}
        return place | {"width": (right - x) / 0.6, "height": (bottom - y) / 0.4, "rectanglelabels": [label]}

    size = {"original_width": WIDTH, "original_height": HEIGHT}
    tasks = []
    short = []
    for number, (name, split, boxes) in enumerate(SET, 1):
        data = {"image": f"/data/upload/1/0a1b2c3d-{name}", "split": split}
        result = [size | {"from_name": "label", "value": region(*box)} for box in boxes]
        tasks.append({"data": data, "annotations": [{"result": result[1:]}, {"result": result}]})
        short.append(data | {"annotation_id": number, "label": [size | region(*box) for box in boxes]})
    return [write("d/full.json", tasks), write("d/min.json", short)]


def edge_impulse():
    def listed(boxes):
        return [{"label": n, "x": x, "y": y, "width": r - x, "height": b - y} for n, x, y, r, b in boxes]

    names = {"train": "training", "validation": "validation", "test": "testing"}
    photos("d/{}", names)
    photos("e/{}", names)
    for split, folder in names.items():
        boxes = {name: listed(boxes) for name, boxes in in_split(split)}
        write(f"d/{folder}/bounding_boxes.labels", {"type": "bounding-box-labels", "boundingBoxes": boxes})
    files = [
        {"path": f"{names[split]}/{name}", "category": names[split], "boundingBoxes": listed(boxes)}
        for name, split, boxes in SET
    ]
    return ["d", "e", write("e/info.labels", {"version": 1, "files": files})]


def cvat():
    def shape(label, x, y, right, bottom):
        return [
            f'<box label="{label}" xtl="{x}" ytl="{y}" xbr="{right}" ybr="{bottom}" rotation="180"/>',
            f'<polygon label="{label}" points="{x},{y};{right},{y};{x},{bottom}"/>',
            f'<ellipse label="{label}" cx="{(x + right) / 2}" cy="{(y + bottom) / 2}" '
            f'rx="{(bottom - y) / 2}" ry="{(right - x) / 2}" rotation="90"/>',
            f'<mask label="{label}" rle="1" left="{x}" top="{y}" width="{right - x}" height="{bottom - y}"/>',
        ][x % 4]

    photos()
    images = "".join(
        f'<image name="{name}" subset="{split}" width="{WIDTH}" height="{HEIGHT}">'
        f"{''.join(shape(*box) for box in boxes)}</image>"
        for name, split, boxes in SET
    )
    return ["d", write("d/annotations.xml", f"<annotations><version>1.1</version>{images}</annotations>")]


def create_ml():
    def listed(label, x, y, right, bottom):
        centre = {"x": (x + right) / 2, "y": (y + bottom) / 2}
        return {"label": label, "coordinates": centre | {"width": right - x, "height": bottom - y}}

    photos("d/{}")
    for split, short in SHORT.items():
        images = [
            {"image": name, "annotations": [listed(*b) for b in boxes]} for name, boxes in in_split(split)
        ]
        write(f"d/{short}/_annotations.createml.json", images)
    return ["d"]


def labelme():
    photos("d/{}")
    for name, split, boxes in SET:
        shapes = [
            {"label": n, "points": [[r, b], [x, y]], "shape_type": "rectangle"} for n, x, y, r, b in boxes
        ]
        write(f"d/{SHORT[split]}/{name[:-4]}.json", {"shapes": shapes, "imagePath": name, "imageData": None})
    return ["d"]


WRITERS = [
    *(voc, voc_from_roboflow_with_shrunk_photos, yolo, yolo_outlines_from_roboflow, darknet),
    *(coco, coco_from_roboflow, tables, tables_from_roboflow, hugging_face),
    *(label_studio, edge_impulse, cvat, create_ml, labelme),
]
