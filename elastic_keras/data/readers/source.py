"""What the user pointed at, with what the formats ask about it. Each answer is worked out once."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from elastic_keras.data.decode import has_image_suffix
from elastic_keras.data.readers import box_tables, table_files
from elastic_keras.data.readers.class_folders import ClassFolders
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.locate import NoImagesError
from elastic_keras.data.readers.masks import masks_among
from elastic_keras.data.readers.sheet import Sheet, read_sheet
from elastic_keras.data.readers.table_files import Table
from elastic_keras.data.readers.walk import files_under
from elastic_keras.errors import ElasticError, warn

_MARKER_DEPTH = 2
_MOST_TABLES = 50
_RUN_TABLES = ("splits.csv", "doubts.csv")
_RUN_FILES = ("result.json", "model.keras")


@dataclass
class Source:
    """A file or a folder. `images` is the folder in which the user says that its images are.

    `wrapper` is the name of the archive that it came in, which a folder inside may repeat.
    If its labelling `is_unfinished`, an image that no file of boxes mentions is never taken for background.
    """

    path: Path
    images: Path | None
    columns: Columns
    wrapper: str = ""
    is_unfinished: bool = False

    @cached_property
    def is_folder(self) -> bool:
        return self.path.is_dir()

    @cached_property
    def home(self) -> Path:
        """The folder itself, or the one that holds the file."""
        return self.path if self.is_folder else self.path.parent

    @cached_property
    def files(self) -> list[Path]:
        """The file itself, or all that are in and under the folder."""
        return sorted((path for _, path in files_under([self.path])), key=str)

    @cached_property
    def other_files(self) -> list[Path]:
        """Those that are not named like images, the nearest first."""
        found = [file for file in self.files if not has_image_suffix(file.name)]
        return sorted(found, key=lambda path: (len(path.parts), len(path.name)))

    def markers(self, *suffixes: str) -> list[Path]:
        """The files near the top whose names end in one of these."""
        top = self.folders.top if self.is_folder else self.path
        near = [file for file in self.other_files if len(file.parts) <= len(top.parts) + _MARKER_DEPTH + 1]
        return [file for file in near if file.name.lower().endswith(suffixes)]

    @cached_property
    def masks(self) -> set[Path]:
        return masks_among(self.files)

    @cached_property
    def folders(self) -> ClassFolders:
        """Only for a folder."""
        return ClassFolders(self.path, self.masks)

    @cached_property
    def has_class_folders(self) -> bool:
        return self.is_folder and len(self.folders.classes) > 1

    def roots_for(self, file: Path) -> list[Path]:
        """The folders that the paths in this file may start from."""
        roots = [self.images, file.parent]
        if self.is_folder:
            roots.append(self.folders.top)
        return list(dict.fromkeys(filter(None, roots)))

    @cached_property
    def tables(self) -> list[Table]:
        """A file that the user gave counts as a table, whatever its name."""
        if not self.is_folder:
            return table_files.tables_in(self.path)
        files = list(filter(self._may_hold_labels, self.markers(*table_files.SUFFIXES)))
        if len(files) > _MOST_TABLES:
            warn(f"{self.path} holds {len(files)} tables, and only the nearest {_MOST_TABLES} were read.")
        tables = []
        for file in files[:_MOST_TABLES]:
            try:
                tables += table_files.tables_in(file)
            except ElasticError as error:
                self._pass_over(error)
        return tables

    @cached_property
    def _all_sheets(self) -> tuple[list[Sheet], list[Sheet], list[NoImagesError]]:
        of_images: list[Sheet] = []
        of_boxes: list[Sheet] = []
        problems = []
        for table in self.tables:
            try:
                sheet = read_sheet(table, self.roots_for(table.file), self.columns.path)
                (of_boxes if box_tables.holds_boxes(sheet, self.columns) else of_images).append(sheet)
            except NoImagesError as error:
                problems.append(error)
            except ElasticError as error:
                self._pass_over(error)
        return of_images, of_boxes, problems

    @property
    def sheets(self) -> tuple[list[Sheet], list[NoImagesError]]:
        """The tables about whole images, and what is wrong with each table that names no images."""
        of_images, _, problems = self._all_sheets
        return of_images, problems

    @property
    def box_sheets(self) -> list[Sheet]:
        """The tables with a row for each box or point."""
        return self._all_sheets[1]

    @property
    def folders_suffice(self) -> bool:
        """Whether the folders can give the labels that the user asks for."""
        if not self.has_class_folders or self.columns.label or self.columns.form == "boxes":
            return False
        return self.columns.form != "number" or all(name[-1:].isdigit() for name in self.folders.classes)

    def _pass_over(self, error: ElasticError) -> None:
        """A table that cannot be read stops the run only if nothing else gives labels."""
        if not self.folders_suffice:
            raise error
        warn(f"Passed over a table. {error}")

    def _may_hold_labels(self, file: Path) -> bool:
        """A competition's sample answers do not, nor a run's own tables, nor Excel's lock files."""
        if "submission" in file.stem.lower() or file.name.startswith("~$"):
            return False
        if file.name in _RUN_TABLES and any(file.with_name(name).exists() for name in _RUN_FILES):
            return False
        return not (self.folders_suffice and self.folders.place_of(file))
